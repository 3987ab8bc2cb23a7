// The small pieces that pages are made of.

import { div, h, span } from "../lib/dom.js";
import { exchangeName, fieldValue } from "../lib/format.js";
import { exchangeAddress, queueAddress } from "../lib/router.js";
import { icon } from "./icon.js";

/** @typedef {import("./icon.js").IconName} IconName */

/** @param {string} label @param {() => unknown} onclick @param {string} [style] `primary`, `danger` or `small`. */
export const button = (label, onclick, style = "") =>
  h("button", { type: "button", class: `button ${style}`, onclick: () => void onclick() }, label);

/** @param {IconName} name @param {string} label @param {() => unknown} onclick */
export const iconButton = (name, label, onclick) =>
  h("button", { type: "button", class: "icon-button", "aria-label": label, title: label, onclick }, icon(name));

/** @param {Child} text @param {Tone} tone */
export const badge = (text, tone = "neutral") => span(`badge ${tone}`, text);

/** @param {Child} text */
export const code = (text) => h("code", {}, text);

/** @param {Child[]} text */
export const muted = (...text) => span("muted", text);

/** Isolated, so that a right-to-left name cannot reorder what is around it. @param {string} href @param {string} name */
export const nameLink = (href, name) => h("a", { href, class: "name" }, h("bdi", {}, name));

/** @param {Named} queue */
export const queueLink = (queue) => nameLink(queueAddress(queue), queue.name);

/** @param {Named} exchange */
export const exchangeLink = (exchange) => nameLink(exchangeAddress(exchange), exchangeName(exchange.name));

/** The broker's explanations put names in backticks. @param {string} text @returns {Child} */
export const prose = (text) =>
  text
    .split("`")
    .map((part, index) => (index % 2 ? code(part) : index ? part : part.replace(/^./, (first) => first.toUpperCase())));

/** @param {Exclude<Tone, "accent">} tone @param {Child[]} text */
export const notice = (tone, ...text) =>
  h("div", { class: `notice ${tone}`, role: tone === "danger" ? "alert" : null }, icon(tone), div("", text));

/** @param {IconName} name @param {string} title @param {Child} [advice] */
export const empty = (name, title, advice) =>
  div(`empty is-${name}`, icon(name), h("strong", {}, title), h("p", {}, advice));

/** @param {string} title @param {Child} body @param {Child} [actions] */
export const card = (title, body, actions) =>
  h(
    "section",
    { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), div("actions", actions)),
    body,
  );

/** @param {string} label @param {Child} value @param {Child} [note] */
export const tile = (label, value, note) => div("tile", span("label", label), h("strong", {}, value), muted(note));

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

/** A field table on one line. @param {Table} table */
export const chips = (table) =>
  div(
    "chips",
    Object.entries(table).map(([key, value]) => span("chip", muted(`${key} `), fieldValue(value))),
  );

/** Also names the browser's tab. @param {string} title @param {{above?: Child, below?: Child, actions?: Child}} parts */
export function heading(title, { above, below, actions } = {}) {
  document.title = `${title} · Leveret`;
  const text = div(
    "titles",
    above && div("trail", above),
    h("h1", {}, h("bdi", {}, title)),
    below && div("subtitle", below),
  );
  return h("header", { class: "heading" }, text, div("actions", actions));
}

/** @param {string} href @param {string} list @param {string} [vhost] */
export const trail = (href, list, vhost) => [
  h("a", { href }, list),
  vhost && [icon("next"), span("", "vhost ", code(vhost))],
];

/** @param {([href: string, label: string, isCurrent: boolean] | false)[]} entries */
export const tabs = (entries) =>
  h(
    "nav",
    { class: "tabs", "aria-label": "Sections" },
    entries.map((tab) => tab && h("a", { href: tab[0], "aria-current": tab[2] && "page" }, tab[1])),
  );
