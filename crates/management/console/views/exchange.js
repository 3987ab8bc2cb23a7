import { bindingsCard } from "../components/bindings.js";
import { chart, SAMPLES } from "../components/chart.js";
import { confirm } from "../components/dialog.js";
import { messageBrowser } from "../components/messages.js";
import { badge, button, chips, code, heading, notice, tabs, trail } from "../components/parts.js";
import { publish } from "../components/publish.js";
import { traits } from "../components/traits.js";
import { get, path, send } from "../lib/api.js";
import { div, fill, patch } from "../lib/dom.js";
import { exchangeName, plural } from "../lib/format.js";
import { address, exchangeAddress, go } from "../lib/router.js";
import { may } from "../lib/session.js";
import { delayedBadge } from "./exchanges.js";
import { routingSection } from "./routing.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */

/** @param {Visit} visit @param {Exchange} exchange */
function deleteButton(visit, exchange) {
  const { vhost, name, messages_delayed: delayed } = exchange;
  const loss = [
    code(name),
    " will be deleted, with its bindings",
    !!delayed && ` and ${plural(delayed, "delayed message")}`,
    ". Publishing to it will fail.",
  ];
  const act = () => visit.conclude(() => send("DELETE", path`exchanges/${vhost}/${name}`));
  const ask = () =>
    confirm("Delete", "Delete this exchange?", loss, act, "Exchange deleted", () => go(address(["exchanges"])));
  return name !== "" && !name.startsWith("amq.") && may("configure", exchange) && button("Delete", ask, "danger");
}

/** @param {Visit} visit @param {string} vhost @param {string} segment @param {string} tab */
export function exchangeView(visit, vhost, segment = "", tab = "") {
  /** @type {Holder} */
  const own = { vhost, name: segment === "amq.default" ? "" : segment, kind: "exchanges" };
  const [about, buttons, sections, content] = [div("chips"), div("actions"), div(""), div("stack")];
  const rates = chart(
    visit.signal,
    "Rates",
    [
      ["publish_in", "In"],
      ["publish_out", "Out"],
    ],
    { isRate: true },
  );
  /** @type {() => import("../components/publish.js").Draft} */
  let draft = () => ({});

  /** @param {Exchange} exchange */
  function section(exchange) {
    if (tab === "delayed") return messageBrowser(visit, own);
    if (tab === "bindings" && own.name) return [bindingsCard(visit, own, true), bindingsCard(visit, own, false)];
    if (tab === "bindings")
      return notice("neutral", "The default exchange reaches every queue, with the queue's name as the key.");
    const routing = routingSection(visit, exchange);
    draft = routing.draft;
    return [routing.element, rates.element];
  }

  visit.poll(
    () => get(path`exchanges/${vhost}/${segment}`, SAMPLES),
    (/** @type {Exchange} */ exchange) => {
      const mayPublish = may("write", own) && !exchange.internal;
      const delays = exchange.type === "x-delayed-message" && may("read", own);
      patch(about, badge(exchange.type, "accent"), traits(exchange), delayedBadge(exchange), chips(exchange.arguments));
      patch(
        buttons,
        mayPublish && button("Publish", () => publish(own, draft(), visit.changed)),
        deleteButton(visit, exchange),
      );
      patch(
        sections,
        tabs([
          [exchangeAddress(own), "Routing", !tab],
          [exchangeAddress(own, "bindings"), "Bindings", tab === "bindings"],
          delays && [exchangeAddress(own, "delayed"), "Delayed messages", tab === "delayed"],
        ]),
      );
      if (!content.hasChildNodes()) fill(content, section(exchange));
      rates.show(exchange.message_stats);
    },
  );
  return [
    heading(exchangeName(own.name), {
      above: trail(address(["exchanges"]), "Exchanges", vhost),
      below: about,
      actions: buttons,
    }),
    sections,
    content,
  ];
}
