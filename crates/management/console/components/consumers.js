import { clientOf, shortName } from "../lib/clients.js";
import { div } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { address } from "../lib/router.js";
import { badge, code, empty, muted, nameLink, queueLink } from "./parts.js";
import { table } from "./table.js";

/** @param {Consumer} consumer */
function state({ active, ack_required, prefetch_count, messages_unacknowledged = 0 }) {
  if (!active) return badge("Standing by");
  if (!ack_required) return badge("No acks");
  return prefetch_count && messages_unacknowledged >= prefetch_count
    ? badge("At prefetch", "warning")
    : badge("Active", "good");
}

/** @param {string} name */
export function channelLink(name) {
  const client = clientOf(name);
  return div(
    "two-lines",
    nameLink(address(["channels", name]), client ?? shortName(name)),
    client && muted(shortName(name)),
  );
}

/** @param {Consumer[]} consumers @param {"queue" | "channel"} owner */
export const consumersTable = (consumers, owner) =>
  table(
    [
      owner === "queue"
        ? { title: "Channel", cell: (consumer) => channelLink(consumer.channel_details.name) }
        : { title: "Queue", cell: ({ queue }) => queueLink(queue) },
      { title: "Tag", style: "minor", cell: (consumer) => code(consumer.consumer_tag) },
      {
        title: "Unacked",
        style: "number",
        cell: (consumer) => [
          count(consumer.messages_unacknowledged),
          muted(` / ${consumer.prefetch_count ? count(consumer.prefetch_count) : "∞"}`),
        ],
      },
      { title: "State", cell: state },
    ],
    consumers,
    {
      empty: empty(
        "user",
        "No consumers",
        owner === "queue" ? "Messages wait here until one subscribes." : "Nothing is delivered on this channel.",
      ),
    },
  );
