// A queue's effective settings, where each comes from, and the editing of its arguments.

import { dialog } from "../components/dialog.js";
import { pairs } from "../components/form.js";
import { acceptLosses } from "../components/losses.js";
import { badge, button, card, code, empty } from "../components/parts.js";
import { table } from "../components/table.js";
import { path, send } from "../lib/api.js";
import { div, patch } from "../lib/dom.js";
import { fieldValue } from "../lib/format.js";
import { may } from "../lib/session.js";
import { QUEUE_ARGUMENTS } from "../lib/settings.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */

/** Sends only what differs, so that the rest keep their exact types. @param {Visit} visit @param {Queue} queue */
function edit(visit, { vhost, name, arguments: { "x-queue-type": _, ...before } }) {
  const edited = pairs("Arguments", before, QUEUE_ARGUMENTS);
  dialog({
    title: "Edit arguments",
    action: "Save",
    body: edited.element,
    async submit() {
      const after = { ...Object.fromEntries(Object.keys(before).map((key) => [key, null])), ...edited.value() };
      const changes = Object.entries(after).filter(
        ([key, value]) => JSON.stringify(value) !== JSON.stringify(before[key]),
      );
      const address = path`leveret/queues/${vhost}/${name}`;
      const change = { arguments: Object.fromEntries(changes) };
      const isForced = await acceptLosses("PATCH", `${address}?dry_run=true`, change);
      await send("PATCH", `${address}?force=${isForced}`, change);
      return "Arguments saved";
    },
    after: visit.refresh,
  });
}

/** @param {Visit} visit @returns {import("./queue.js").Section} */
export function settingsSection(visit) {
  const [content, actions] = [div(""), div("")];
  return {
    element: card("Effective settings", content, actions),
    show(queue, why) {
      const origins = {
        argument: "Declared argument",
        update: "Edited argument",
        policy: `Policy ${queue.policy}`,
        operator_policy: `Operator policy ${queue.operator_policy}`,
      };
      const rows = table(
        [
          { title: "Setting", cell: ({ key }) => code(key) },
          { title: "Value", cell: ({ value }) => fieldValue(value) },
          {
            title: "Comes from",
            cell: ({ origin }) => badge(origins[origin], origin === "argument" ? "neutral" : "accent"),
          },
        ],
        why?.settings ?? [],
        { empty: empty("policy", "Everything is at its default", "No argument or policy limits this queue.") },
      );
      patch(content, rows);
      patch(actions, may("configure", queue) && button("Edit arguments", () => edit(visit, queue), "small"));
    },
  };
}
