// What surrounds every view: navigation, the vhost chooser and the user's own controls.

import { div, h, patch, span } from "../lib/dom.js";
import { chooseVhost, chosenVhost, switchTheme } from "../lib/preferences.js";
import { address } from "../lib/router.js";
import { session } from "../lib/session.js";
import { icon } from "./icon.js";
import { iconButton } from "./parts.js";

/** @typedef {{segment: string, label: string, icon: import("./icon.js").IconName, tag?: string}} Entry */

export const brand = () => span("brand", h("img", { src: "console/icon.svg", alt: "" }), "Leveret");

/** @param {{redraw: () => void, leave: () => void}} handlers */
export function shell({ redraw, leave }) {
  const links = h("nav", { "aria-label": "Main" });
  const vhosts = h("select", { "aria-label": "Show vhost" });
  vhosts.onchange = () => {
    chooseVhost(vhosts.value);
    redraw();
  };
  const main = h("main", { tabindex: -1 });
  const toggle = iconButton("menu", "Menu", () => {
    toggle.ariaExpanded = String(toggle.ariaExpanded !== "true");
  });
  const own = div(
    "own",
    icon("user"),
    span("who", session.login.name),
    iconButton("theme", "Switch theme", switchTheme),
    iconButton("leave", "Log out", leave),
  );
  const side = h("aside", {}, div("top", h("a", { href: "#/" }, brand()), toggle), div("drawer", vhosts, links, own));
  const skip = h("button", { class: "button skip", onclick: () => main.focus() }, "Skip to content");
  return {
    element: div("shell", skip, side, main),
    main,
    /** @param {Entry[]} entries @param {string} segment */
    update(entries, segment) {
      const link = (/** @type {Entry} */ entry) =>
        h(
          "a",
          { href: address([entry.segment]), "aria-current": entry.segment === segment && "page" },
          icon(entry.icon),
          entry.label,
        );
      const administration = entries.filter((entry) => entry.tag).map(link);
      const daily = entries.filter((entry) => !entry.tag).map(link);
      patch(links, daily, administration.length > 0 && span("label", "Administration"), administration);
      patch(
        vhosts,
        ["", ...session.vhosts].map((value) => h("option", { value }, value || "All vhosts")),
      );
      vhosts.value = chosenVhost();
      vhosts.hidden = session.vhosts.length < 2;
    },
    closeMenu() {
      toggle.ariaExpanded = "false";
    },
  };
}
