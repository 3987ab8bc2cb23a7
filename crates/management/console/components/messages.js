// Browses what a queue or a delaying exchange holds. The list changes only when asked, so that it can be read.

import { send } from "../lib/api.js";
import { div, fill, h, span } from "../lib/dom.js";
import { bytes, clock, count, exchangeName, fieldValue, moment, plural, reason } from "../lib/format.js";
import { current, remember } from "../lib/router.js";
import { bodyViewer, indented } from "./body.js";
import { badge, button, code, empty, facts, muted, notice, prose } from "./parts.js";
import { messagesPath, repair } from "./repair.js";

const PAGE_SIZE = 50;
const SHOWN_BYTES = 64 * 1024;

/** Why and where a message was last dead-lettered. @param {Message} message @returns {Table | undefined} */
export function lastDeath({ properties }) {
  const deaths = properties.headers?.["x-death"];
  return (Array.isArray(deaths) && deaths[0]) || undefined;
}

/** @param {Table} table @returns {[string, Child][]} */
const entries = (table) =>
  Object.entries(table).map(([key, value]) => [
    key,
    value && typeof value === "object" ? h("pre", {}, indented(JSON.stringify(value))) : code(fieldValue(value)),
  ]);

/** @param {Message} message */
function particulars(message) {
  const { headers = {}, ...properties } = message.properties;
  const death = lastDeath(message);
  const about = facts([
    ["Exchange", code(exchangeName(message.exchange))],
    ["Routing key", code(fieldValue(message.routing_key))],
    ["Arrived", moment(message.arrived_at)],
    ...(message.due ? [/** @type {[string, Child]} */ (["Due", moment(message.due)])] : []),
    ...entries(properties),
  ]);
  const origin =
    death && notice("warning", "Dead-lettered by ", code(fieldValue(death.queue)), `: ${fieldValue(death.reason)}`);
  const headed = Object.keys(headers).length > 0 && [h("h3", {}, "Headers"), facts(entries(headers))];
  return div(
    "particulars",
    div("stack", origin, bodyViewer(message)),
    div("", h("h3", {}, "Properties"), about, headed),
  );
}

/** @param {Message} message @param {Child} selector */
function row(message, selector) {
  const death = lastDeath(message);
  const summary = h(
    "summary",
    {},
    h("time", {}, message.due ? `due ${clock(message.due)}` : clock(message.arrived_at)),
    span("key", message.routing_key),
    span(
      "preview",
      death && badge(fieldValue(death.reason), "warning"),
      message.payload_encoding === "string" ? message.payload.slice(0, 200) : "(binary)",
    ),
    muted(bytes(message.payload_bytes)),
  );
  const details = h("details", {}, summary);
  details.addEventListener("toggle", () => details.append(particulars(message)), { once: true });
  return h("li", {}, selector, details);
}

/** @param {import("../lib/polling.js").Visit} visit @param {Holder} holder @param {boolean} isReadOnly */
export function messageBrowser(visit, holder, isReadOnly = false) {
  const [list, status, actions, more] = [h("ol", { class: "messages" }), div(""), div("selection"), div("footnote")];
  const filterField = h("input", {
    type: "search",
    class: "expression",
    "aria-label": "Filter",
    placeholder: 'Filter, such as body.amount > 100 && headers.region == "eu"',
    spellcheck: "false",
    value: current().query.filter,
  });
  /** @type {Set<MessageId>} */
  const selected = new Set();
  let [filter, scanned, hasDeadLetters, latest] = ["", 0, false, 0];
  let [failures, firstFailure] = [0, ""];

  function showActions() {
    if (isReadOnly || !list.childElementCount) return fill(actions);
    /** @type {import("./repair.js").Selection} */
    const selection = selected.size ? { ids: [...selected] } : filter ? { filter } : { all: true };
    const scope = selected.size ? "selected" : filter ? "matching" : "all";
    /** @param {"replay" | "move" | "delete"} verb @param {string} label @param {string} style */
    const offer = (verb, label, style) =>
      button(`${label} ${scope}`, () => repair(holder, verb, selection, restart), `small ${style}`);
    fill(
      actions,
      muted(selected.size ? `${count(selected.size)} selected` : "Browsing leaves messages in place"),
      hasDeadLetters && offer("replay", "Replay", "primary"),
      offer("move", "Move", ""),
      offer("delete", "Delete", "danger"),
    );
  }

  /** @param {Message} message */
  function selector({ id }) {
    const onchange = () => {
      if (!selected.delete(id)) selected.add(id);
      showActions();
    };
    return !isReadOnly && h("input", { type: "checkbox", "aria-label": `Select message ${id}`, onchange });
  }

  /** Goes on through pages with no match, until there is something to show. @param {MessageId} [start] */
  async function load(start) {
    const turn = ++latest;
    /** @type {Browsed} */
    let page = { messages: [], scanned: 0, next: null };
    try {
      do {
        fill(more, `Searching… ${count(scanned)} looked at`);
        const request = {
          from: page.next ?? start,
          count: PAGE_SIZE,
          filter: filter || undefined,
          truncate: SHOWN_BYTES,
        };
        page = await send("POST", messagesPath(holder, "browse"), request);
        if (turn !== latest || visit.signal.aborted) return;
        scanned += page.scanned;
        failures += page.filter_errors ?? 0;
        firstFailure ||= page.first_filter_error ?? "";
      } while (page.next !== null && !page.messages.length);
    } catch (failure) {
      if (turn !== latest) return;
      fill(more);
      return fill(status, div("padded", notice("danger", reason(failure))));
    }
    list.append(...page.messages.map((message) => row(message, selector(message))));
    hasDeadLetters ||= page.messages.some(lastDeath);
    showActions();
    const [{ next }, shown] = [page, list.childElementCount];
    const extent = `${plural(shown, "message")} shown${filter ? `, of ${count(scanned)} looked at` : ""}`;
    fill(more, shown > 0 && extent, next !== null && button("Show more", () => load(next), "small"));
    const caveat = `The filter could not be evaluated for ${plural(failures, "message")}, and so did not match. `;
    fill(status, failures > 0 && div("padded", notice("warning", caveat, prose(firstFailure))));
    if (shown) return;
    if (filter)
      status.append(empty("neutral", "No message matches", `The filter was tried on ${plural(scanned, "message")}.`));
    else status.append(empty("queue", "No messages are waiting", "Those that a consumer holds are not listed."));
  }

  function restart() {
    if (visit.signal.aborted) return;
    [filter, scanned, hasDeadLetters] = [filterField.value.trim(), 0, false];
    [failures, firstFailure] = [0, ""];
    selected.clear();
    for (const part of [list, status, actions]) fill(part);
    remember({ filter });
    visit.refresh();
    load();
  }

  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    restart();
  };
  visit.onchanged = restart;
  restart();
  const toolbar = h("form", { class: "toolbar", onsubmit }, filterField, h("button", { class: "button" }, "Browse"));
  return h("section", { class: "card", "aria-label": "Messages" }, toolbar, status, actions, list, more);
}
