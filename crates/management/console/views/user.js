// One user, with their permissions and topic permissions.

import { confirm, dialog } from "../components/dialog.js";
import { input, select } from "../components/form.js";
import { button, card, code, empty, heading, muted, trail } from "../components/parts.js";
import { table } from "../components/table.js";
import { get, path, send } from "../lib/api.js";
import { div, h, patch } from "../lib/dom.js";
import { address, go } from "../lib/router.js";
import { session } from "../lib/session.js";
import { editUser, tagBadges } from "./users.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */
/** @typedef {{vhost: string, exchange?: string} & Partial<Record<Right, string>>} AnyGrant */
/** @typedef {typeof RESOURCES} Kind */

const RESOURCES = {
  collection: "permissions",
  title: "Permissions",
  adder: "Grant access",
  isByExchange: false,
  patterns: "Each is a regular expression over the names of queues and exchanges. An empty one allows nothing.",
  none: "The user cannot connect to any vhost.",
  /** @type {[Right, string, string][]} */
  rights: [
    ["configure", "Configure", "Declare and delete"],
    ["write", "Write", "Publish, and bind to"],
    ["read", "Read", "Consume, purge, and bind from"],
  ],
};

/** @type {Kind} */
const TOPICS = {
  collection: "topic-permissions",
  title: "Topic permissions",
  adder: "Restrict a topic exchange",
  isByExchange: true,
  patterns: "Each is a regular expression over routing keys.",
  none: "Any routing key is allowed on topic exchanges.",
  rights: [
    ["write", "Write", "Keys to publish with"],
    ["read", "Read", "Keys to bind with"],
  ],
};

/** @param {Visit} visit @param {Kind} kind @param {string} user @param {AnyGrant} [existing] */
function grant(visit, kind, user, existing) {
  const vhost = select("Vhost", existing ? [existing.vhost] : session.vhosts);
  const exchange = kind.isByExchange
    ? input("Exchange", { required: true, value: existing?.exchange, readonly: !!existing })
    : null;
  const rights = kind.rights.map(([right, label, hint]) => ({
    right,
    ...input(label, { value: existing?.[right] ?? ".*", hint, class: "expression" }),
  }));
  dialog({
    title: existing ? `Edit ${kind.title.toLowerCase()}` : kind.adder,
    action: "Save",
    body: [h("p", {}, muted(kind.patterns)), vhost.element, exchange?.element, rights.map(({ element }) => element)],
    async submit() {
      const patterns = Object.fromEntries(rights.map(({ right, value }) => [right, value()]));
      await send("PUT", path`${kind.collection}/${vhost.value()}/${user}`, {
        ...patterns,
        exchange: exchange?.value(),
      });
      return "Permissions saved";
    },
    after: visit.refresh,
  });
}

/** @param {Visit} visit @param {Kind} kind @param {string} user @param {AnyGrant} existing */
function revoke(visit, kind, user, { vhost, exchange }) {
  const act = () =>
    send("DELETE", path`${kind.collection}/${vhost}/${user}` + (exchange === undefined ? "" : path`/${exchange}`));
  const effect =
    exchange === undefined
      ? [" will lose access to vhost ", code(vhost)]
      : [" will be free to use any key on ", code(exchange)];
  confirm("Remove", "Remove these permissions?", [code(user), effect, "."], act, "Permissions removed", visit.refresh);
}

/** @param {Visit} visit @param {Kind} kind @param {string} user */
function grantsCard(visit, kind, user) {
  const content = div("");
  /** @type {(import("../components/table.js").Column<AnyGrant> | false)[]} */
  const columns = [
    { title: "Vhost", cell: (row) => row.vhost },
    kind.isByExchange && { title: "Exchange", cell: (row) => row.exchange },
    ...kind.rights.map(([right, title]) => ({
      title,
      cell: (/** @type {AnyGrant} */ row) => (row[right] ? code(row[right]) : muted("nothing")),
    })),
    {
      title: "Actions",
      style: "buttons",
      cell: (row) => [
        button("Edit", () => grant(visit, kind, user, row), "small"),
        button("Remove", () => revoke(visit, kind, user, row), "small"),
      ],
    },
  ];
  visit.poll(
    () => get(path`users/${user}/${kind.collection}`),
    (rows) =>
      patch(
        content,
        table(columns, rows, { empty: empty("vhost", `No ${kind.title.toLowerCase()}`, kind.none), key: (row) => row }),
      ),
  );
  return card(
    kind.title,
    content,
    button(kind.adder, () => grant(visit, kind, user), "small"),
  );
}

/** @param {Visit} visit @param {string} name */
export function userView(visit, name) {
  const [about, actions] = [div(""), div("actions")];
  const loss = [
    code(name),
    " will be deleted, with their permissions, and their connections closed.",
    name === session.login.name && " That is you: you will be logged out.",
  ];
  const act = () => visit.conclude(() => send("DELETE", path`users/${name}`));
  const remove = () => confirm("Delete", "Delete this user?", loss, act, "User deleted", () => go(address(["users"])));
  visit.poll(
    () => get(path`users/${name}`, { columns: "name,tags" }),
    (/** @type {User} */ user) => {
      patch(about, tagBadges(user));
      patch(
        actions,
        button("Edit user", () => editUser(user, visit.refresh)),
        button("Delete", remove, "danger"),
      );
    },
  );
  return [
    heading(name, { above: trail(address(["users"]), "Users"), below: about, actions }),
    grantsCard(visit, RESOURCES, name),
    grantsCard(visit, TOPICS, name),
  ];
}
