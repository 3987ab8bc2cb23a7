// The bindings of a queue or an exchange.

import { get, path, send } from "../lib/api.js";
import { div, patch } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { may } from "../lib/session.js";
import { confirm, dialog } from "./dialog.js";
import { input, pairs, select, sideBySide } from "./form.js";
import { nameInput } from "./names.js";
import { button, card, chips, code, empty, exchangeLink, muted, queueLink } from "./parts.js";
import { table } from "./table.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */

const MOST_SHOWN = 200;

/** @param {string} vhost @param {string} source @param {string} type @param {string} destination */
const between = (vhost, source, type, destination) => path`bindings/${vhost}/e/${source}/${type[0]}/${destination}`;

/** @param {Visit} visit @param {Holder} own @param {boolean} isOutgoing */
function bind(visit, { vhost, name, kind }, isOutgoing) {
  const type = select("To", [
    ["queues", "Queue"],
    ["exchanges", "Exchange"],
  ]);
  const other = nameInput(
    isOutgoing ? "Destination" : "From exchange",
    vhost,
    isOutgoing ? type.value : () => "exchanges",
  );
  const key = input("Binding key", { hint: "On a topic exchange, * is one word and # is any number of words." });
  const filter = input("Filter", {
    placeholder: "body.amount > 1000",
    hint: "Optional. Only messages for which it is true pass.",
  });
  const extra = pairs("Arguments", {}, ["x-match"]);
  dialog({
    title: "Add a binding",
    action: "Bind",
    body: [isOutgoing ? sideBySide(type, other) : other.element, key.element, filter.element, extra.element],
    async submit() {
      const address = isOutgoing
        ? between(vhost, name, type.value(), other.value())
        : between(vhost, other.value(), kind, name);
      const all = { ...extra.value(), ...(filter.value() && { "x-filter": filter.value() }) };
      await send("POST", address, { routing_key: key.value(), arguments: all });
      return "Binding added";
    },
    after: visit.refresh,
  });
}

/** @param {Visit} visit @param {Binding} binding */
function unbindButton(visit, { vhost, source, destination, destination_type, routing_key, properties_key }) {
  const act = () => send("DELETE", between(vhost, source, destination_type, destination) + path`/${properties_key}`);
  const consequence = [
    code(source),
    " will stop routing to ",
    code(destination),
    routing_key && [" by ", code(routing_key)],
    ".",
  ];
  const ask = () => confirm("Unbind", "Remove this binding?", consequence, act, "Binding removed", visit.refresh);
  return (
    may("read", { vhost, name: source }) && may("write", { vhost, name: destination }) && button("Unbind", ask, "small")
  );
}

/** @param {Visit} visit @param {Holder} own @param {boolean} isOutgoing */
export function bindingsCard(visit, own, isOutgoing) {
  const { vhost, name, kind } = own;
  const end = kind === "queues" ? "" : isOutgoing ? "/source" : "/destination";
  const content = div("");
  /** @param {Binding} binding */
  const otherEnd = ({ source, destination, destination_type }) => {
    if (!isOutgoing) return exchangeLink({ vhost, name: source });
    return [
      (destination_type === "queue" ? queueLink : exchangeLink)({ vhost, name: destination }),
      muted(` ${destination_type}`),
    ];
  };
  const advice = {
    queues: "Only the default exchange reaches this queue, with its name as the key.",
    exchanges: isOutgoing ? "No queue or exchange is bound to this one." : "No other exchange routes to this one.",
  };
  visit.poll(
    () => get(path`${kind}/${vhost}/${name}/bindings` + end),
    (/** @type {Binding[]} */ all) => {
      const explicit = all.filter(({ source }) => source);
      const rows = table(
        [
          { title: isOutgoing ? "To" : "From exchange", cell: otherEnd },
          {
            title: "Key",
            cell: (binding) => [binding.routing_key && code(binding.routing_key), chips(binding.arguments)],
          },
          { title: "Actions", style: "buttons", cell: (binding) => unbindButton(visit, binding) },
        ],
        explicit.slice(0, MOST_SHOWN),
        { empty: empty("exchange", "No bindings", advice[kind]), key: (binding) => binding },
      );
      patch(
        content,
        rows,
        explicit.length > MOST_SHOWN && div("footnote", `The first ${MOST_SHOWN} of ${count(explicit.length)}.`),
      );
    },
    10_000,
  );
  const title = kind === "queues" ? "Bindings" : isOutgoing ? "Routes to" : "Receives from";
  const mayBind = may(isOutgoing ? "read" : "write", own);
  return card(title, content, mayBind && button("Add binding", () => bind(visit, own, isOutgoing), "small"));
}
