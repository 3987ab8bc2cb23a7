// What an operator should look at first, worked out from the deepest queues and the latest drops.

import { icon } from "../components/icon.js";
import { lastDeath } from "../components/messages.js";
import { badge, card, empty, muted, prose, queueLink } from "../components/parts.js";
import { messagesPath } from "../components/repair.js";
import { get, path, send } from "../lib/api.js";
import { div, h, patch, span } from "../lib/dom.js";
import { ago, count, duration, plural, rate } from "../lib/format.js";
import { address, queueAddress } from "../lib/router.js";
import { may, session } from "../lib/session.js";
import { growth, SYMPTOM_FIELDS, symptom, TREND } from "../lib/symptoms.js";
import { dropCause, placeLink } from "./drops.js";

/** @typedef {{tone: "danger" | "warning", title: string, subject: Child, vhost: string, text: Child, action: [string, string]}} Finding */

const MOST_QUEUES = 8;
const MOST_DROPS = 3;
const RECENT_MS = 10 * 60_000;
const DEEPEST = {
  page: 1,
  page_size: 100,
  sort: "messages_ready",
  sort_reverse: true,
  columns: SYMPTOM_FIELDS,
  ...TREND,
};

/** A queue can go between two requests, which is no reason to lose the list. @template T @param {() => Promise<T>} ask */
const ifPossible = (ask) =>
  Promise.resolve()
    .then(ask)
    .catch(() => undefined);

/** @param {Queue} queue @returns {Promise<Finding>} */
async function examine(queue) {
  const { vhost, name, messages_ready = 0, oldest_message_age_ms: age } = queue;
  const trend = growth(queue) >= 0.1 ? `, growing by ${rate(growth(queue))}` : "";
  const text = `${count(messages_ready)} waiting${trend}. The oldest is ${duration(age ?? 0)} old.`;
  /** @type {Finding} */
  const finding = {
    tone: "warning",
    title: "Growing",
    subject: queueLink(queue),
    vhost,
    text,
    action: ["Inspect", queueAddress(queue)],
  };
  const [kind, mayRead] = [symptom(queue), may("read", queue)];
  if (kind === "growing") return finding;
  if (kind === "stalled") {
    /** @type {Diagnosis | undefined} */
    const why = mayRead ? await ifPossible(() => get(path`leveret/why/${vhost}/queues/${name}`)) : undefined;
    const cause = why?.hindrances.find(({ code }) => code !== "alarm");
    const title = cause?.code === "prefetch_full" ? "Stuck at prefetch" : "Not moving";
    return { ...finding, tone: "danger", title, text: [cause && div("", prose(cause.text), "."), text] };
  }
  const peek = () => send("POST", messagesPath({ vhost, name, kind: "queues" }, "browse"), { count: 1, truncate: 0 });
  /** @type {Browsed | undefined} */
  const front = mayRead ? await ifPossible(peek) : undefined;
  if (front?.messages.some(lastDeath))
    return { ...finding, title: "Dead letters", action: ["Browse", queueAddress(queue, "messages")] };
  return { ...finding, tone: trend ? "danger" : "warning", title: "No consumer" };
}

/** One for each place and reason. Dropping a duplicate is what was asked for. @param {Drop[]} drops */
function dropFindings(drops) {
  /** @type {Map<string, Drop>} */
  const sums = new Map();
  for (const drop of drops.filter(({ time, reason }) => Date.now() - time < RECENT_MS && reason !== "duplicate")) {
    const key = JSON.stringify([drop.vhost, drop.reason, drop.queue ?? drop.exchange]);
    const newer = sums.get(key);
    sums.set(key, newer ? { ...newer, count: newer.count + drop.count } : drop);
  }
  return [...sums.values()].map(
    /** @returns {Finding} */
    (drop) => ({
      tone: "warning",
      title: "Dropped",
      subject: placeLink(drop),
      vhost: drop.vhost,
      text: `${dropCause(drop.reason)}: ${plural(drop.count, "message")}, the last ${ago(drop.time)}.`,
      action: ["See drops", address(["drops"])],
    }),
  );
}

async function findAll() {
  /** @type {[Paged<Queue>, Drop[]]} */
  const [{ items }, drops] = await Promise.all([get("queues", DEEPEST), get("leveret/drops")]);
  // A queue that should be moving comes before one where messages may be parked on purpose.
  const isParked = (/** @type {Queue} */ queue) => Number(!queue.consumers && growth(queue) <= 0);
  const suspects = items.filter(symptom).sort((one, other) => isParked(one) - isParked(other));
  const [examined, dropped] = [await Promise.all(suspects.slice(0, MOST_QUEUES).map(examine)), dropFindings(drops)];
  const findings = [...examined, ...dropped.slice(0, MOST_DROPS)].sort((one, other) =>
    one.tone.localeCompare(other.tone),
  );
  return { findings, hasMore: suspects.length > MOST_QUEUES };
}

/** @param {Finding} finding */
const line = ({ tone, title, subject, vhost, text, action: [label, href] }) =>
  h(
    "li",
    { class: tone, "data-key": href },
    span("kind", icon(tone), title),
    div("what", span("", subject, session.vhosts.length > 1 && muted(` · vhost ${vhost}`)), muted(text)),
    h("a", { href, class: "button small" }, label),
  );

/** @param {import("../lib/polling.js").Visit} visit */
export function attentionCard(visit) {
  const [content, total] = [div("", div("footnote", "Looking…")), span("")];
  visit.poll(
    findAll,
    ({ findings, hasMore }) => {
      const calm = empty(
        "good",
        "Nothing needs attention",
        "No queue is stuck or growing, and nothing was dropped lately.",
      );
      const deepest = h(
        "a",
        { href: address(["queues"], { sort: "messages_ready", reverse: true }) },
        "More queues have a backlog",
      );
      patch(
        content,
        findings.length ? h("ul", { class: "findings" }, findings.map(line)) : calm,
        hasMore && div("footnote", deepest),
        session.closedVhostCount > 0 &&
          div(
            "footnote",
            `This leaves out ${plural(session.closedVhostCount, "vhost")} in which you have no permissions.`,
          ),
      );
      patch(total, findings.length > 0 && badge(findings.length, findings[0].tone));
    },
    5000,
  );
  return card("Needs attention", content, total);
}
