import { dialog } from "../components/dialog.js";
import { input, sideBySide } from "../components/form.js";
import { button, card, empty, heading } from "../components/parts.js";
import { table } from "../components/table.js";
import { get, path, send } from "../lib/api.js";
import { div, h, patch, span } from "../lib/dom.js";
import { count } from "../lib/format.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */
/** @typedef {{name: string, values: Record<string, number>}} Row */
/** @typedef {"vhost" | "user"} Owner */

const LIMITS = {
  vhost: Object.entries({ "max-connections": "Connections", "max-queues": "Queues" }),
  user: Object.entries({ "max-connections": "Connections", "max-channels": "Channels" }),
};

/** @param {Visit} visit @param {Owner} owner @param {Row} row */
function edit(visit, owner, { name, values }) {
  const fields = LIMITS[owner].map(([key, label]) => ({
    key,
    ...input(label, { type: "number", min: 0, value: values[key], placeholder: "No limit" }),
  }));
  dialog({
    title: `Limits of ${name}`,
    action: "Save",
    body: sideBySide(...fields),
    async submit() {
      for (const { key, value } of fields) {
        // A negative limit is none.
        await send("PUT", path`${owner}-limits/${name}/${key}`, { value: value() === "" ? -1 : Number(value()) });
      }
      return "Limits saved";
    },
    after: visit.refresh,
  });
}

/** @param {Visit} visit @param {Owner} owner @param {string} title */
function limitsCard(visit, owner, title) {
  const content = div("");
  /** @type {import("../components/table.js").Column<Row>[]} */
  const columns = [
    { title: "Name", cell: ({ name }) => h("b", {}, name) },
    ...LIMITS[owner].map(([key, label]) => ({
      title: label,
      style: "number",
      cell: (/** @type {Row} */ { values }) => (key in values ? count(values[key]) : span("zero", "No limit")),
    })),
    { title: "Actions", style: "buttons", cell: (row) => button("Edit", () => edit(visit, owner, row), "small") },
  ];
  visit.poll(
    () => Promise.all([get(`${owner}s`, { columns: "name" }), get(`${owner}-limits`)]),
    (/** @type {[{name: string}[], Limits[]]} */ [owners, limits]) => {
      const rows = owners.map(({ name }) => ({
        name,
        values: limits.find((each) => each[owner] === name)?.value ?? {},
      }));
      patch(content, table(columns, rows, { empty: empty("limit", `No ${owner}s`), key: (row) => row.name }));
    },
  );
  return card(title, content);
}

/** @param {Visit} visit */
export const limitsView = (visit) => [
  heading("Limits", { below: "Past a limit, new connections, channels or queues are refused. Those that exist stay." }),
  div("columns", limitsCard(visit, "vhost", "Vhosts"), limitsCard(visit, "user", "Users")),
];
