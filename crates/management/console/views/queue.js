import { bindingsCard } from "../components/bindings.js";
import { backlogChart, ratesChart, SAMPLES } from "../components/chart.js";
import { consumersTable } from "../components/consumers.js";
import { confirm } from "../components/dialog.js";
import { messageBrowser } from "../components/messages.js";
import { badge, button, card, code, heading, notice, prose, tabs, tile, trail } from "../components/parts.js";
import { publish } from "../components/publish.js";
import { traits } from "../components/traits.js";
import { get, path, send } from "../lib/api.js";
import { learnClients } from "../lib/clients.js";
import { div, fill, h, patch } from "../lib/dom.js";
import { bytes, count, duration, plural, rate } from "../lib/format.js";
import { address, go, queueAddress } from "../lib/router.js";
import { may } from "../lib/session.js";
import { symptom } from "../lib/symptoms.js";
import { settingsSection } from "./queue-settings.js";

/** @typedef {import("../lib/polling.js").Visit} Visit */
/** @typedef {{element: Child, show?: (queue: Queue, why: Diagnosis | null) => void}} Section */

/** @param {Visit} visit @param {Queue} queue */
function actions(visit, queue) {
  const { vhost, name, messages = 0, messages_ready = 0, consumers = 0 } = queue;
  const [own, defaultExchange] = [path`queues/${vhost}/${name}`, { vhost, name: "" }];
  const purge = () => {
    const loss = [
      "Every message that waits in ",
      code(name),
      ` will be lost, about ${count(messages_ready)}. Those that consumers hold stay.`,
    ];
    confirm("Purge", "Purge this queue?", loss, () => send("DELETE", `${own}/contents`), "Queue purged", visit.changed);
  };
  const remove = () => {
    const loss = [
      code(name),
      ` will be deleted, with its bindings and ${plural(messages, "message")}.`,
      consumers > 0 && ` ${plural(consumers, "consumer")} will be cancelled.`,
    ];
    const act = () => visit.conclude(() => send("DELETE", own));
    confirm("Delete", "Delete this queue?", loss, act, "Queue deleted", () => go(address(["queues"])));
  };
  return [
    may("write", defaultExchange) && button("Publish", () => publish(defaultExchange, { key: name }, visit.changed)),
    may("read", queue) && queue.type !== "stream" && button("Purge", purge, "danger"),
    may("configure", queue) && button("Delete", remove, "danger"),
  ];
}

/** Even a busy queue is at its prefetch now and then, so hindrances alarm only if the figures agree. @param {Queue} queue @param {Diagnosis} why */
function verdict(queue, { hindrances }) {
  const found = symptom(queue);
  const causes = hindrances.filter(({ code }) => code !== "empty").map(({ text }) => h("li", {}, prose(text), "."));
  const say = (/** @type {Exclude<Tone, "accent">} */ tone, /** @type {string} */ title) =>
    notice(tone, h("strong", {}, title), h("ul", {}, causes));
  if (found)
    return say(
      found === "stalled" ? "danger" : "warning",
      found === "growing" ? "Messages arrive faster than they leave" : "Why it is not moving",
    );
  if (queue.message_stats?.deliver_get_details?.rate) return say("good", "Messages are flowing");
  return say("neutral", queue.messages ? "Nothing is being delivered" : "The queue is empty");
}

/** @param {Visit} visit @param {Holder} own @returns {Section} */
function summarySection(visit, own) {
  const [diagnosis, figures, consumers] = [div(""), div("tiles"), div("")];
  const [backlog, rates] = [backlogChart(visit.signal), ratesChart(visit.signal)];
  return {
    element: [
      diagnosis,
      figures,
      div("columns", backlog.element, rates.element),
      card("Consumers", consumers),
      bindingsCard(visit, own, false),
    ],
    show(queue, why) {
      const { oldest_message_age_ms: age, message_stats: stats } = queue;
      patch(diagnosis, why && verdict(queue, why));
      patch(
        figures,
        tile("Ready", count(queue.messages_ready), `${bytes(queue.message_bytes)} in all`),
        tile("Unacked", count(queue.messages_unacknowledged), `with ${plural(queue.consumers ?? 0, "consumer")}`),
        tile("Oldest", typeof age === "number" ? duration(age) : "–", "of those that are ready"),
        tile("Out", rate(stats?.deliver_get_details?.rate), `${rate(stats?.publish_details?.rate)} in`),
      );
      patch(consumers, consumersTable(queue.consumer_details ?? [], "queue"));
      backlog.show(queue);
      rates.show(stats);
    },
  };
}

/** @param {Visit} visit @param {Holder} own @returns {Section} */
function messagesSection(visit, own) {
  const element = div("");
  return {
    element,
    show: ({ type }) => element.hasChildNodes() || fill(element, messageBrowser(visit, own, type === "stream")),
  };
}

/** @param {Visit} visit @param {string} vhost @param {string} name @param {string} tab */
export function queueView(visit, vhost, name = "", tab = "") {
  /** @type {Holder} */
  const own = { vhost, name, kind: "queues" };
  const [about, buttons, mayRead] = [div("chips"), div("actions"), may("read", own)];
  const shown = mayRead && ["messages", "settings"].includes(tab) ? tab : "";
  /** @type {Section} */
  const section = (shown === "messages" ? messagesSection : shown === "settings" ? settingsSection : summarySection)(
    visit,
    own,
  );
  async function load() {
    /** @type {Queue} */
    const queue = await get(path`queues/${vhost}/${name}`, shown ? {} : SAMPLES);
    await learnClients((queue.consumer_details ?? []).map((consumer) => consumer.channel_details.name));
    return {
      queue,
      why: mayRead && shown !== "messages" ? await get(path`leveret/why/${vhost}/queues/${name}`) : null,
    };
  }
  visit.poll(load, ({ queue, why }) => {
    patch(about, badge(queue.type, "accent"), traits(queue), shown && badge(`${count(queue.messages_ready)} ready`));
    patch(buttons, actions(visit, queue));
    section.show?.(queue, why);
  });
  return [
    heading(name, { above: trail(address(["queues"]), "Queues", vhost), below: about, actions: buttons }),
    mayRead &&
      tabs([
        [queueAddress(own), "Summary", !shown],
        [queueAddress(own, "messages"), "Messages", shown === "messages"],
        [queueAddress(own, "settings"), "Settings", shown === "settings"],
      ]),
    section.element,
  ];
}
