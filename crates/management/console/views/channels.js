import { ratesChart, SAMPLES } from "../components/chart.js";
import { channelLink, consumersTable } from "../components/consumers.js";
import { listing } from "../components/listing.js";
import { badge, card, empty, facts, heading, nameLink, trail } from "../components/parts.js";
import { countColumn, rateColumn, vhostColumn } from "../components/table.js";
import { get, path } from "../lib/api.js";
import { clientOf, learnClients, shortName } from "../lib/clients.js";
import { div, patch, span } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { chosenVhost, spansVhosts } from "../lib/preferences.js";
import { address } from "../lib/router.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */

/** @param {Channel} channel */
const mode = ({ confirm, transactional }) =>
  confirm || transactional ? badge(confirm ? "confirms" : "transactions") : span("zero", "plain");

/** @returns {(import("../components/table.js").Column<Channel> | false)[]} */
export const channelColumns = () => [
  { title: "Channel", sort: "name", cell: ({ name }) => channelLink(name) },
  spansVhosts() && vhostColumn,
  { title: "User", sort: "user", style: "minor", cell: (channel) => channel.user },
  { title: "Mode", style: "minor", cell: mode },
  countColumn("Consumers", "consumer_count"),
  countColumn("Prefetch", "prefetch_count"),
  countColumn("Unacked", "messages_unacknowledged", "number"),
  rateColumn("In", "publish_details"),
  rateColumn("Out", "deliver_get_details", "number"),
];

/** @param {Visit} visit */
export const channelsView = (visit) => [
  heading("Channels"),
  listing(visit, {
    noun: "channels",
    path: chosenVhost() ? path`vhosts/${chosenVhost()}/channels` : "channels",
    fields: [
      "name,vhost,user,confirm,transactional,consumer_count,prefetch_count,messages_unacknowledged",
      "message_stats.publish_details,message_stats.deliver_get_details",
    ],
    none: () =>
      empty("channel", "No channels are open", "A client opens them on its connection, to publish and to consume."),
    columns: channelColumns(),
    prepare: (channels) => learnClients(channels.map(({ name }) => name)),
  }),
];

/** @param {Visit} visit @param {string} name */
export function channelView(visit, name) {
  const [about, consumers, rates] = [div("padded"), div(""), ratesChart(visit.signal)];
  visit.poll(
    () => learnClients([name]).then(() => get(path`channels/${name}`, SAMPLES)),
    (/** @type {Channel} */ channel) => {
      const connection = channel.connection_details.name;
      const particulars = facts([
        ["Connection", nameLink(address(["connections", connection]), clientOf(name) ?? connection)],
        ["Vhost", channel.vhost],
        ["User", channel.user],
        ["Mode", mode(channel)],
        ["Prefetch", channel.prefetch_count ? count(channel.prefetch_count) : "No limit"],
        ["Unacked", count(channel.messages_unacknowledged)],
      ]);
      patch(about, particulars);
      patch(consumers, consumersTable(channel.consumer_details ?? [], "channel"));
      rates.show(channel.message_stats);
    },
  );
  const title = heading(shortName(name), { above: trail(address(["channels"]), "Channels") });
  return [title, div("columns", card("Details", about), rates.element), card("Consumers", consumers)];
}
