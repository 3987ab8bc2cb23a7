import { confirm } from "../components/dialog.js";
import { form, input, select } from "../components/form.js";
import { sendAfterAsking } from "../components/losses.js";
import { card, code, heading, muted } from "../components/parts.js";
import { download, within } from "../lib/api.js";
import { div, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { session } from "../lib/session.js";

const KINDS = ["vhosts", "users", "permissions", "policies", "exchanges", "queues", "bindings"];

/** @param {string} label */
const scopeSelect = (label) => select(label, [["", "The whole broker"], ...session.vhosts]);

function exportCard() {
  const scope = scopeSelect("What to export");
  const about = h(
    "p",
    {},
    muted(
      "Everything but messages, in RabbitMQ's format. The whole broker's file holds password hashes, so keep it safe.",
    ),
  );
  const save = () => download(within("definitions", scope.value()), "leveret-definitions.json");
  return card("Export", div("padded", form([about, scope.element], { label: "Download" }, save)));
}

/** What a file holds, in words. @param {File} file */
async function inventory(file) {
  const parsed = await new Response(file).json().catch(() => {
    throw new Error(`${file.name} is not JSON.`);
  });
  const present = KINDS.filter((kind) => Array.isArray(parsed?.[kind]) && parsed[kind].length);
  return present.map((kind) => `${kind}: ${count(parsed[kind].length)}`).join(", ");
}

/** @param {import("../lib/polling.js").Visit} visit */
function importCard(visit) {
  const [chooser, scope] = [
    input("Definitions file", { type: "file", accept: ".json,application/json", required: true }),
    scopeSelect("Import into"),
  ];
  const about = h(
    "p",
    {},
    muted("From Leveret or RabbitMQ. All of the file is applied, or none of it. Nothing is deleted."),
  );
  async function ask() {
    const [file] = chooser.control.files ?? [];
    const held = await inventory(file);
    const effect = [
      code(file.name),
      held && ` (${held})`,
      " will be applied. Users, permissions and policies of the same name are overwritten.",
    ];
    const act = () => sendAfterAsking("POST", within("definitions", scope.value()), file);
    confirm("Import", "Import these definitions?", effect, act, "Definitions imported", visit.refresh);
  }
  return card("Import", div("padded", form([about, chooser.element, scope.element], { label: "Import…" }, ask)));
}

/** @param {import("../lib/polling.js").Visit} visit */
export const definitionsView = (visit) => [
  heading("Definitions", { below: "Move or back up the topology, the users and the policies." }),
  div("columns", exportCard(), importCard(visit)),
];
