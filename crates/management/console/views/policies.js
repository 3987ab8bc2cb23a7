import { confirm, dialog } from "../components/dialog.js";
import { input, pairs, select, sideBySide, vhostSelect } from "../components/form.js";
import { sendAfterAsking } from "../components/losses.js";
import { button, card, chips, code, empty, heading } from "../components/parts.js";
import { table, vhostColumn } from "../components/table.js";
import { get, path, requireUnused, within } from "../lib/api.js";
import { div, h, patch } from "../lib/dom.js";
import { chosenVhost, spansVhosts } from "../lib/preferences.js";
import { is, session } from "../lib/session.js";
import { POLICY_KEYS } from "../lib/settings.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */
/** @typedef {typeof ORDINARY} Kind */

const QUEUE_TARGETS = ["queues", "classic_queues", "quorum_queues", "streams"];
const ORDINARY = {
  collection: "policies",
  title: "Policies",
  noun: "policy",
  targets: [...QUEUE_TARGETS, "exchanges", "all"],
  purpose: "A policy gives settings, such as a TTL or a dead-letter exchange, to all whose name matches.",
};
/** @type {Kind} */
const OPERATOR = {
  collection: "operator-policies",
  title: "Operator policies",
  noun: "operator policy",
  targets: QUEUE_TARGETS,
  purpose: "An operator policy sets ceilings that arguments and policies cannot raise.",
};

/** @param {Visit} visit @param {Kind} kind @param {Policy} [existing] */
function edit(visit, { collection, noun, targets }, existing) {
  const name = input("Name", { required: true, value: existing?.name, readonly: !!existing });
  const vhost = vhostSelect(existing ? [existing.vhost] : session.vhosts);
  const pattern = input("Pattern", {
    value: existing?.pattern,
    placeholder: "^orders\\.",
    class: "expression",
    hint: "A regular expression over names. An empty one matches all.",
  });
  const target = select(
    "Applies to",
    [...new Set([...targets, existing?.["apply-to"] ?? targets[0]])],
    existing?.["apply-to"],
  );
  const priority = input("Priority", {
    type: "number",
    required: true,
    value: existing?.priority ?? 0,
    hint: "Only the highest that matches applies.",
  });
  const definition = pairs("Definition", existing?.definition ?? { "": "" }, [...POLICY_KEYS, "alternate-exchange"]);
  dialog({
    title: `${existing ? "Edit" : "New"} ${noun}`,
    action: "Save",
    body: [sideBySide(name, vhost), pattern.element, sideBySide(target, priority), definition.element],
    async submit() {
      if (!existing) await requireUnused(within(collection, vhost.value()), name.value());
      await sendAfterAsking("PUT", path`${collection}/${vhost.value()}/${name.value()}`, {
        pattern: pattern.value(),
        "apply-to": target.value(),
        priority: Number(priority.value()),
        definition: definition.value(),
      });
      return "Policy saved";
    },
    after: visit.refresh,
  });
}

/** @param {Visit} visit @param {Kind} kind @param {Policy} policy */
function remove(visit, { collection, noun }, { vhost, name }) {
  const act = () => sendAfterAsking("DELETE", path`${collection}/${vhost}/${name}`);
  confirm(
    "Delete",
    `Delete this ${noun}?`,
    ["The settings of ", code(name), " stop applying at once."],
    act,
    "Policy deleted",
    visit.refresh,
  );
}

/** @param {Visit} visit @param {Kind} kind @param {boolean} mayChange */
function policiesCard(visit, kind, mayChange) {
  const content = div("");
  /** @type {(import("../components/table.js").Column<Policy> | false)[]} */
  const columns = [
    { title: "Name", cell: (policy) => h("b", {}, policy.name) },
    spansVhosts() && vhostColumn,
    { title: "Pattern", cell: (policy) => policy.pattern && code(policy.pattern) },
    { title: "Applies to", style: "minor", cell: (policy) => policy["apply-to"] },
    { title: "Definition", style: "minor", cell: (policy) => chips(policy.definition) },
    { title: "Priority", style: "number minor", cell: (policy) => policy.priority },
    mayChange && {
      title: "Actions",
      style: "buttons",
      cell: (policy) => [
        button("Edit", () => edit(visit, kind, policy), "small"),
        button("Delete", () => remove(visit, kind, policy), "small"),
      ],
    },
  ];
  const none = () => empty("policy", `No ${kind.title.toLowerCase()}`, kind.purpose);
  visit.poll(
    () => get(within(kind.collection, chosenVhost())),
    (rows) => patch(content, table(columns, rows, { empty: none(), key: (row) => [row.vhost, row.name] })),
  );
  return card(kind.title, content, mayChange && button(`New ${kind.noun}`, () => edit(visit, kind), "small"));
}

/** @param {Visit} visit */
export const policiesView = (visit) => [
  heading("Policies", { below: "Settings for many queues and exchanges at once, with no change to clients." }),
  policiesCard(visit, ORDINARY, true),
  policiesCard(visit, OPERATOR, is("administrator")),
];
