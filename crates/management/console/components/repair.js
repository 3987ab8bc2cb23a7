// Replaying, moving and deleting messages: a trial first, then the work in bounded steps.

import { exchangeSegment, path, send } from "../lib/api.js";
import { div, fill, h } from "../lib/dom.js";
import { count, plural, reason } from "../lib/format.js";
import { dialog } from "./dialog.js";
import { nameInput } from "./names.js";
import { code, notice, prose } from "./parts.js";

/** @typedef {{ids: MessageId[]} | {filter: string} | {all: true}} Selection */
/** @typedef {{scanned: number, done: number, byQueue: Map<string, number>, skipped: Map<string, number>}} Counts */
/** @typedef {Counts & {until?: Repaired["until"]}} Tally */

const VERBS = {
  replay: {
    label: "Replay",
    past: "replayed",
    effect: "Each goes back to the queue that dead-lettered it, and leaves this one.",
  },
  move: { label: "Move", past: "moved", effect: "Each goes to the end of the other queue, and leaves this one." },
  delete: { label: "Delete", past: "deleted", effect: "They are not dead-lettered, and cannot be brought back." },
};

/** @param {Holder} holder @param {string} verb */
export const messagesPath = ({ vhost, kind, name }, verb) =>
  path`leveret/messages/${vhost}/${kind}/${exchangeSegment(name)}/${verb}`;

/** @param {Map<string, number>} sums @param {Record<string, number>} counts */
function addTo(sums, counts) {
  for (const [key, number] of Object.entries(counts)) sums.set(key, (sums.get(key) ?? 0) + number);
}

/** @param {string} address @param {object} request @param {AbortSignal} stop @param {(tally: Tally) => void} report */
async function run(address, request, stop, report) {
  /** @type {Tally} */
  const tally = { scanned: 0, done: 0, byQueue: new Map(), skipped: new Map() };
  for (let place = {}; !stop.aborted; ) {
    /** @type {Repaired} */
    const step = await send("POST", address, { ...request, ...place });
    tally.until = step.until;
    tally.scanned += step.scanned;
    tally.done += step.done;
    addTo(tally.byQueue, step.by_queue);
    addTo(tally.skipped, step.skipped);
    if (step.next === null) break;
    place = { from: step.next, until: step.until };
    report(tally);
  }
  return tally;
}

/** @param {Tally} tally @param {string} past */
function forecast({ done, byQueue, skipped }, past) {
  const targets = [...byQueue].map(([queue, number]) => h("li", {}, `${count(number)} to `, code(queue)));
  const left = [...skipped].map(([why, number]) => h("li", {}, `${count(number)} skipped. `, prose(why)));
  const summary = h("strong", {}, `${plural(done, "message")} will be ${past}`);
  return notice(done && !left.length ? "neutral" : "warning", summary, h("ul", {}, targets, left));
}

/** @param {Holder} holder @param {keyof typeof VERBS} verb @param {Selection} selection @param {() => void} after */
export function repair(holder, verb, selection, after) {
  const [{ label, past, effect }, address] = [VERBS[verb], messagesPath(holder, verb)];
  const target = verb === "move" ? nameInput("To queue", holder.vhost, () => "queues") : null;
  const [status, trial] = [div(""), new AbortController()];
  const progress = (/** @type {string} */ text) => fill(status, notice("neutral", text));
  let hasBegun = false;
  /** Where the trial ended, so that what arrives after the count is left alone. @type {Tally["until"]} */
  let until;
  const what =
    "ids" in selection
      ? plural(selection.ids.length, "message")
      : "all" in selection
        ? "all messages"
        : "all matching messages";
  const closed = dialog({
    title: `${label} ${what}?`,
    action: label,
    isDestructive: verb === "delete",
    body: [h("p", {}, effect), "filter" in selection && h("p", {}, code(selection.filter)), target?.element, status],
    async submit(stop) {
      trial.abort();
      hasBegun = true;
      const report = (/** @type {Tally} */ { done }) => progress(`${count(done)} ${past} so far. Cancel stops here.`);
      const { done, skipped } = await run(address, { ...selection, to: target?.value(), until }, stop, report);
      const left = [...skipped].map(([why, number]) => `; ${count(number)} skipped: ${why}`);
      return `${plural(done, "message")} ${past}${left.join("")}`;
    },
  });
  closed.addEventListener("abort", () => {
    trial.abort();
    // Work that failed or was stopped may still have changed something.
    if (hasBegun) after();
  });
  if (target) return;
  progress("Counting…");
  const counting = (/** @type {Tally} */ tally) => {
    until = tally.until;
    if (!trial.signal.aborted) progress(`Counting… ${count(tally.scanned)} looked at`);
  };
  run(address, { ...selection, dry_run: true }, trial.signal, counting)
    .then(
      (tally) => {
        until = tally.until;
        return forecast(tally, past);
      },
      (failure) => notice("warning", reason(failure)),
    )
    .then((outcome) => trial.signal.aborted || fill(status, outcome));
}
