import { dialog } from "../components/dialog.js";
import { checkbox, input, pairs, select, sideBySide, vhostSelect } from "../components/form.js";
import { listing } from "../components/listing.js";
import { badge, button, empty, exchangeLink, heading } from "../components/parts.js";
import { rateColumn, vhostColumn } from "../components/table.js";
import { traits } from "../components/traits.js";
import { path, send, within } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { chosenVhost, spansVhosts } from "../lib/preferences.js";
import { exchangeAddress, go } from "../lib/router.js";
import { configurableVhosts } from "../lib/session.js";

const ROUTING_TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash"];

function declare() {
  const [name, vhost] = [input("Name", { required: true }), vhostSelect(configurableVhosts())];
  const type = select("Type", ROUTING_TYPES);
  const durable = checkbox("Durable", true, "Survives a restart");
  const autoDelete = checkbox("Auto-delete", false, "Goes with its last binding");
  const internal = checkbox("Internal", false, "Only exchanges can send to it");
  const delaying = checkbox("Delays messages", false, "By their x-delay header");
  const extra = pairs("Arguments", {}, ["alternate-exchange", "hash-header", "hash-property"]);
  dialog({
    title: "New exchange",
    action: "Create",
    body: [name.element, sideBySide(vhost, type), sideBySide(durable, autoDelete, internal, delaying), extra.element],
    async submit() {
      await send("PUT", path`exchanges/${vhost.value()}/${name.value()}`, {
        type: delaying.value() ? "x-delayed-message" : type.value(),
        durable: durable.value(),
        auto_delete: autoDelete.value(),
        internal: internal.value(),
        arguments: { ...extra.value(), ...(delaying.value() && { "x-delayed-type": type.value() }) },
      });
      return "Exchange created";
    },
    after: () => go(exchangeAddress({ vhost: vhost.value(), name: name.value() })),
  });
}

/** @param {Exchange} exchange */
export const delayedBadge = ({ messages_delayed }) =>
  !!messages_delayed && badge(`${count(messages_delayed)} delayed`, "accent");

/** @param {import("../lib/polling.js").Visit} visit */
export const exchangesView = (visit) => [
  heading("Exchanges", { actions: configurableVhosts().length > 0 && button("New exchange", declare, "primary") }),
  listing(visit, {
    noun: "exchanges",
    path: within("exchanges", chosenVhost()),
    fields: ["vhost,name,type,durable,auto_delete,internal,policy,messages_delayed,message_stats"],
    none: () => empty("exchange", "No exchanges", "You have no permissions in any vhost."),
    /** @type {(import("../components/table.js").Column<Exchange> | false)[]} */
    columns: [
      { title: "Name", sort: "name", cell: exchangeLink },
      spansVhosts() && vhostColumn,
      { title: "Type", sort: "type", cell: (exchange) => exchange.type },
      { title: "Features", style: "minor", cell: (exchange) => div("chips", traits(exchange), delayedBadge(exchange)) },
      rateColumn("In", "publish_in_details", "number"),
      rateColumn("Out", "publish_out_details"),
    ],
  }),
];
