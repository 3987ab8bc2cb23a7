import { chart, SAMPLES } from "../components/chart.js";
import { dialog } from "../components/dialog.js";
import { input } from "../components/form.js";
import { listing } from "../components/listing.js";
import {
  badge,
  button,
  card,
  chips,
  code,
  empty,
  facts,
  heading,
  muted,
  nameLink,
  trail,
} from "../components/parts.js";
import { countColumn, table, vhostColumn } from "../components/table.js";
import { get, path, send } from "../lib/api.js";
import { shortName } from "../lib/clients.js";
import { div, h, patch, span } from "../lib/dom.js";
import { ago, bytes, fieldValue } from "../lib/format.js";
import { chosenVhost, spansVhosts } from "../lib/preferences.js";
import { address, go } from "../lib/router.js";
import { is, session } from "../lib/session.js";
import { channelColumns } from "./channels.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */

/** @param {number} [size] */
const speed = (size) => `${bytes(size)}/s`;

/** @param {Details} [details] */
const speedCell = (details) => span(details?.rate ? "" : "zero", speed(details?.rate));

/** @param {Connection} connection */
const stateBadge = ({ state }) => badge(state, state === "running" ? "good" : "warning");

/** @param {Connection} connection @param {string} style @param {(close: () => Promise<unknown>) => Promise<unknown>} run @param {() => void} after */
function closeButton(connection, style, run, after) {
  const { name, user, user_provided_name: client } = connection;
  function ask() {
    const why = input("Reason", {
      value: "Closed from the console",
      hint: "The client is told this.",
      pattern: "[ -~]*",
      title: "ASCII only",
    });
    dialog({
      title: "Close this connection?",
      action: "Close connection",
      isDestructive: true,
      body: [
        h(
          "p",
          {},
          code(client || name),
          " will be cut off, and its unacked messages requeued. Most clients reconnect.",
        ),
        why.element,
      ],
      submit: () =>
        run(() => send("DELETE", path`connections/${name}`, undefined, { "x-reason": why.value() })).then(
          () => "Connection closed",
        ),
      after,
    });
  }
  return (is("administrator") || user === session.login.name) && button("Close", ask, style);
}

/** @param {Connection} connection */
function clientCell(connection) {
  const { name, user_provided_name: client, client_properties: properties } = connection;
  const note = client ? shortName(connection.name) : !!properties?.product && fieldValue(properties.product);
  return div("two-lines", nameLink(address(["connections", name]), client || shortName(connection.name)), muted(note));
}

/** @param {Visit} visit */
export const connectionsView = (visit) => [
  heading("Connections"),
  listing(visit, {
    noun: "connections",
    path: chosenVhost() ? path`vhosts/${chosenVhost()}/connections` : "connections",
    fields: [
      "name,vhost,user,state,channels,user_provided_name,client_properties.product,recv_oct_details,send_oct_details",
    ],
    searched: ({ name, user, user_provided_name }) => `${name} ${user} ${user_provided_name ?? ""}`,
    none: () =>
      empty(
        "connection",
        "No clients are connected",
        is("monitoring") ? "They appear here as they log in over AMQP." : "You see only your own user's.",
      ),
    /** @type {(import("../components/table.js").Column<Connection> | false)[]} */
    columns: [
      { title: "Client", sort: "user_provided_name", cell: clientCell },
      spansVhosts() && vhostColumn,
      { title: "User", sort: "user", style: "minor", cell: (connection) => connection.user },
      { title: "State", sort: "state", cell: stateBadge },
      countColumn("Channels", "channels"),
      {
        title: "From client",
        sort: "recv_oct_details.rate",
        style: "number minor",
        cell: (connection) => speedCell(connection.recv_oct_details),
      },
      {
        title: "To client",
        sort: "send_oct_details.rate",
        style: "number minor",
        cell: (connection) => speedCell(connection.send_oct_details),
      },
      {
        title: "Actions",
        style: "buttons",
        cell: (connection) => closeButton(connection, "small", (close) => close(), visit.refresh),
      },
    ],
  }),
];

/** @param {Connection} connection */
function particulars({ name, user, ssl, timeout, connected_at, client_properties }) {
  const { capabilities: _, ...properties } = client_properties ?? {};
  return facts([
    ["Address", name],
    ["User", user],
    ["Connected", ago(connected_at)],
    ["Encryption", ssl ? "TLS" : "None"],
    ["Heartbeat", timeout ? `${timeout} s` : "Off"],
    ["Client", chips(properties)],
  ]);
}

/** @param {Visit} visit @param {string} name */
export function connectionView(visit, name) {
  const [top, about, channels] = [div(""), div("padded"), div("")];
  const traffic = chart(
    visit.signal,
    "Traffic",
    [
      ["recv_oct", "From client"],
      ["send_oct", "To client"],
    ],
    { isRate: true, format: speed },
  );
  visit.poll(
    () => Promise.all([get(path`connections/${name}`, SAMPLES), get(path`connections/${name}/channels`)]),
    (/** @type {[Connection, Channel[]]} */ [connection, own]) => {
      const list = address(["connections"]);
      const actions = closeButton(
        connection,
        "danger",
        (close) => visit.conclude(close),
        () => go(list),
      );
      const parts = { above: trail(list, "Connections", connection.vhost), below: stateBadge(connection), actions };
      patch(top, heading(connection.user_provided_name || shortName(connection.name), parts));
      patch(about, particulars(connection));
      patch(channels, table(channelColumns(), own, { empty: empty("channel", "No channels are open") }));
      traffic.show(connection);
    },
  );
  return [top, div("columns", card("Details", about), traffic.element), card("Channels", channels)];
}
