import { backlogChart, ratesChart, SAMPLES } from "../components/chart.js";
import { heading, muted, notice, tile } from "../components/parts.js";
import { get } from "../lib/api.js";
import { div, h, patch, span } from "../lib/dom.js";
import { bytes, count, duration, plural, rate } from "../lib/format.js";
import { is } from "../lib/session.js";
import { attentionCard } from "./attention.js";

/**
 * @param {string} label
 * @param {string} text
 * @param {number} share How near the alarm is, from 0 to 1.
 * @param {HTMLElement} [below]
 */
const gauge = (label, text, share, below) =>
  div(
    "gauge",
    span("", h("b", {}, label), muted(text)),
    h("meter", { value: Math.min(1, share) || 0, low: 0.75, high: 0.95, optimum: 0, "aria-label": label }),
    below,
  );

/** What holds the memory, the largest first. @param {Record<string, number>} memory */
const byKind = (memory) =>
  Object.entries(memory)
    .filter(([, size]) => size > 0)
    .sort(([, one], [, other]) => other - one)
    .map(([kind, size]) => `${kind.replace("_", " ")} ${bytes(size)}`)
    .join(" · ");

/** @param {BrokerNode} node */
const resources = ({ mem_used, mem_limit, memory = {}, disk_free, disk_free_limit }) => [
  gauge("Memory", `${bytes(mem_used)} used, alarm at ${bytes(mem_limit)}`, mem_used / mem_limit, muted(byKind(memory))),
  gauge("Disk", `${bytes(disk_free)} free, alarm at ${bytes(disk_free_limit)}`, disk_free_limit / disk_free),
];

/** @param {Overview} overview */
const tiles = ({ queue_totals: lengths, message_stats: stats, object_totals: totals = {} }) => [
  tile("Ready", count(lengths?.messages_ready), `in ${plural(totals.queues ?? 0, "queue")}`),
  tile("Unacked", count(lengths?.messages_unacknowledged), `with ${plural(totals.consumers ?? 0, "consumer")}`),
  tile("In", rate(stats?.publish_details?.rate), plural(totals.connections ?? 0, "connection")),
  tile("Out", rate(stats?.deliver_get_details?.rate), `${rate(stats?.redeliver_details?.rate)} redelivered`),
];

/** @param {import("../lib/polling.js").Visit} visit */
export function overviewView(visit) {
  const [about, alarms, figures, gauges] = [span(""), div(""), div("tiles"), div("card gauges")];
  const [backlog, rates] = [backlogChart(visit.signal), ratesChart(visit.signal)];
  visit.poll(
    () => Promise.all([get("overview", SAMPLES), is("monitoring") ? get("nodes") : []]),
    (/** @type {[Overview, BrokerNode[]]} */ [overview, [node]]) => {
      const { cluster_name, leveret_version, alarm } = overview;
      patch(about, `${cluster_name} · Leveret ${leveret_version}`, node && ` · up ${duration(node.uptime)}`);
      const advice = ` The broker is ${alarm}. Consumers carry on, and publishing resumes once the alarm clears.`;
      patch(alarms, alarm && notice("danger", h("strong", {}, "Publishers are blocked."), advice));
      patch(figures, tiles(overview));
      patch(gauges, node && resources(node));
      backlog.show(overview.queue_totals);
      rates.show(overview.message_stats);
    },
  );
  return [
    heading("Overview", { below: about }),
    alarms,
    figures,
    attentionCard(visit),
    div("columns", backlog.element, rates.element),
    gauges,
  ];
}
