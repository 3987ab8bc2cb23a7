import { dialog } from "../components/dialog.js";
import { input, select } from "../components/form.js";
import { button, code, empty, heading, muted } from "../components/parts.js";
import { countCell, rateColumn, table } from "../components/table.js";
import { get, path, requireUnused, send } from "../lib/api.js";
import { div, h, patch } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { QUEUE_TYPES } from "../lib/settings.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */

/** @param {Visit} visit @param {Vhost} [existing] */
function edit(visit, existing) {
  const name = input("Name", { required: true, value: existing?.name, readonly: !!existing });
  const description = input("Description", { value: existing?.description });
  const type = select("Default queue type", QUEUE_TYPES, existing?.default_queue_type);
  dialog({
    title: existing ? "Edit vhost" : "New vhost",
    action: existing ? "Save" : "Create",
    body: [name.element, description.element, type.element],
    async submit() {
      if (!existing) await requireUnused("vhosts", name.value());
      // A PUT would clear the tags.
      await send(existing ? "PATCH" : "PUT", (existing ? "leveret/" : "") + path`vhosts/${name.value()}`, {
        description: description.value(),
        default_queue_type: type.value(),
      });
      return existing ? "Vhost saved" : "Vhost created";
    },
    after: visit.refresh,
  });
}

/** @param {Visit} visit @param {Vhost} vhost */
function remove(visit, { name, messages = 0 }) {
  const typed = input("Type its name to confirm", { required: true });
  dialog({
    title: "Delete this vhost?",
    action: "Delete",
    isDestructive: true,
    body: [
      h(
        "p",
        {},
        code(name),
        ` will be deleted, with all its queues, exchanges and policies, and ${plural(messages, "message")}.`,
      ),
      typed.element,
    ],
    async submit() {
      if (typed.value() !== name) throw new Error("That is not the name of this vhost.");
      await send("DELETE", path`vhosts/${name}`);
      return "Vhost deleted";
    },
    after: visit.refresh,
  });
}

/** @param {Visit} visit */
export function vhostsView(visit) {
  const content = div("card");
  /** @type {import("../components/table.js").Column<Vhost>[]} */
  const columns = [
    { title: "Name", cell: ({ name, description }) => div("two-lines", h("b", {}, name), muted(description)) },
    { title: "Default queue type", style: "minor", cell: (vhost) => vhost.default_queue_type },
    { title: "Ready", style: "number", cell: (vhost) => countCell(vhost.messages_ready) },
    { title: "Unacked", style: "number minor", cell: (vhost) => countCell(vhost.messages_unacknowledged) },
    rateColumn("In", "publish_details"),
    rateColumn("Out", "deliver_get_details"),
    {
      title: "Actions",
      style: "buttons",
      cell: (vhost) => [
        button("Edit", () => edit(visit, vhost), "small"),
        button("Delete", () => remove(visit, vhost), "small"),
      ],
    },
  ];
  visit.poll(
    () => get("vhosts"),
    (rows) =>
      patch(
        content,
        table(columns, rows, {
          empty: empty("vhost", "No vhosts", "Clients need one to connect to."),
          key: (row) => row.name,
        }),
      ),
  );
  const actions = button("New vhost", () => edit(visit), "primary");
  return [heading("Vhosts", { below: "Each has its own queues, exchanges and permissions.", actions }), content];
}
