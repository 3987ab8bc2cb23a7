import { dialog } from "../components/dialog.js";
import { checkbox, input, pairs, select, sideBySide, vhostSelect } from "../components/form.js";
import { listing } from "../components/listing.js";
import { badge, button, empty, heading, queueLink } from "../components/parts.js";
import { countColumn, rateColumn, vhostColumn } from "../components/table.js";
import { path, send, within } from "../lib/api.js";
import { span } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { chosenVhost, spansVhosts } from "../lib/preferences.js";
import { go, queueAddress } from "../lib/router.js";
import { configurableVhosts } from "../lib/session.js";
import { QUEUE_ARGUMENTS, QUEUE_TYPES } from "../lib/settings.js";
import { SYMPTOM_FIELDS, symptom, TREND } from "../lib/symptoms.js";

function declare() {
  const [name, vhost] = [input("Name", { required: true }), vhostSelect(configurableVhosts())];
  const type = select("Type", [["", "The vhost's default"], ...QUEUE_TYPES]);
  const durable = checkbox("Durable", true, "Survives a restart");
  const autoDelete = checkbox("Auto-delete", false, "Goes with its last consumer");
  const extra = pairs("Arguments", {}, QUEUE_ARGUMENTS);
  dialog({
    title: "New queue",
    action: "Create",
    body: [name.element, sideBySide(vhost, type), sideBySide(durable, autoDelete), extra.element],
    async submit() {
      await send("PUT", path`queues/${vhost.value()}/${name.value()}`, {
        durable: durable.value(),
        auto_delete: autoDelete.value(),
        arguments: { ...extra.value(), ...(type.value() && { "x-queue-type": type.value() }) },
      });
      return "Queue created";
    },
    after: () => go(queueAddress({ vhost: vhost.value(), name: name.value() })),
  });
}

/** @param {Queue} queue */
function state(queue) {
  const found = symptom(queue);
  if (found === "stalled") return badge("Not moving", "danger");
  if (found) return badge(found === "growing" ? "Growing" : "No consumer", "warning");
  return queue.message_stats?.deliver_get_details?.rate ? badge("Flowing", "good") : span("zero", "Idle");
}

/** @param {import("../lib/polling.js").Visit} visit */
export const queuesView = (visit) => [
  heading("Queues", { actions: configurableVhosts().length > 0 && button("New queue", declare, "primary") }),
  listing(visit, {
    noun: "queues",
    path: within("queues", chosenVhost()),
    fields: [SYMPTOM_FIELDS, "messages_unacknowledged,message_stats.publish_details"],
    samples: TREND,
    none: () => empty("queue", "No queues yet", "They appear here as soon as a client declares them."),
    /** @type {(import("../components/table.js").Column<Queue> | false)[]} */
    columns: [
      { title: "Name", sort: "name", cell: queueLink },
      spansVhosts() && vhostColumn,
      { title: "Type", sort: "type", style: "minor", cell: (queue) => queue.type },
      { title: "State", cell: state },
      countColumn("Ready", "messages_ready", "number"),
      countColumn("Unacked", "messages_unacknowledged"),
      {
        title: "Oldest",
        sort: "oldest_message_age_ms",
        style: "number minor",
        cell: ({ oldest_message_age_ms: age }) => (age ? duration(age) : span("zero", "–")),
      },
      countColumn("Consumers", "consumers"),
      rateColumn("In", "publish_details"),
      rateColumn("Out", "deliver_get_details"),
    ],
  }),
];
