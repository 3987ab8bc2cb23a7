// Time series, from the samples that the broker keeps.

import { div, h, patch, span } from "../lib/dom.js";
import { clock, compact, count, rate } from "../lib/format.js";
import { card } from "./parts.js";

const SPAN_SECONDS = 300;

/** Added to a request to be given the samples that charts need. */
export const SAMPLES = Object.fromEntries(
  ["lengths", "msg_rates", "data_rates"].flatMap((kind) => [
    [`${kind}_age`, SPAN_SECONDS],
    [`${kind}_incr`, 5],
  ]),
);

// The library writes its axis labels as markup. The page's policy sends them through here, which keeps them text.
globalThis.trustedTypes?.createPolicy("default", { createHTML: (text) => text.replaceAll("<", "&lt;") });
Object.assign(Dygraph, { PLUGINS: [Dygraph.Plugins.Axes, Dygraph.Plugins.Grid] });

/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Oldest first. @param {Details | undefined} details @param {boolean} isRate */
function points(details, isRate) {
  const samples = (details?.samples ?? []).toReversed();
  if (!isRate) return samples.map(({ timestamp, sample }) => [timestamp, sample]);
  return samples.slice(1).map(({ timestamp, sample }, before) => {
    const seconds = (timestamp - samples[before].timestamp) / 1000;
    return [timestamp, Math.max(0, sample - samples[before].sample) / seconds];
  });
}

/**
 * @template {string} Name
 * @param {AbortSignal} signal @param {string} title
 * @param {[Name, string][]} series The API's name and the label of each figure.
 * @param {{isRate?: boolean, format?: (value: number) => string}} options
 */
export function chart(signal, title, series, { isRate = false, format = isRate ? rate : count } = {}) {
  const [plot, legend] = [h("div", { class: "plot", role: "img", "aria-label": `Chart: ${title}` }), div("legend")];
  /** @type {Dygraph | undefined} */
  let graph;
  /** @type {number[][]} */
  let rows = [];
  /** @type {number[]} */
  let latest = [];
  /** @type {number[] | undefined} */
  let pointedAt;

  function label() {
    const [time, ...values] = pointedAt ?? [0, ...latest];
    const entries = series.map(([, name], at) => span(`series-${at}`, name, h("b", {}, format(values[at] ?? 0))));
    patch(legend, entries, time > 0 && h("time", {}, clock(time)));
  }

  /** @param {number[]} [row] */
  function point(row) {
    pointedAt = row;
    label();
  }

  function draw() {
    if (!plot.clientWidth || signal.aborted) return;
    const end = rows.at(-1)?.[0] ?? Date.now();
    const file = (rows.length ? rows : [[end, ...series.map(() => 0)]]).map(([time, ...rest]) => [
      new Date(time),
      ...rest,
    ]);
    const options = {
      colors: series.map((_, at) => colour(`series-${at}`)),
      gridLineColor: colour("line"),
      axisLineColor: colour("line"),
      dateWindow: [Math.min(rows[0]?.[0] ?? end, end - 60_000), end],
      valueRange: [0, Math.max(4, ...rows.flatMap((row) => row.slice(1))) * 1.15],
    };
    if (graph) return graph.updateOptions({ ...options, file });
    graph = new Dygraph(plot, file, {
      ...options,
      labels: ["Time", ...series.map(([, name]) => name)],
      strokeWidth: 1.75,
      series: { [series[0][1]]: { fillGraph: true } },
      fillAlpha: 0.1,
      gridLineWidth: 1,
      axisLabelFontSize: 11,
      interactionModel: {},
      axes: {
        x: { drawGrid: false, pixelsPerLabel: 80 },
        y: { axisLabelFormatter: compact, axisLabelWidth: 36, pixelsPerLabel: 36 },
      },
      highlightCallback: (/** @type {Event} */ _, /** @type {number} */ time) =>
        point(rows.find((row) => row[0] === time)),
      unhighlightCallback: () => point(),
    });
  }

  const sizes = new ResizeObserver(() => (graph ? graph.resize() : draw()));
  const frame = div("plot-frame", plot);
  sizes.observe(frame);
  addEventListener("themechange", draw, { signal });
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    graph?.destroy();
  });

  return {
    element: card(title, frame, legend),
    /** @param {Figures<Name> | undefined} figures */
    show(figures) {
      const field = (/** @type {string} */ name) => Reflect.get(figures ?? {}, name);
      const lines = series.map(([name]) => points(field(`${name}_details`), isRate));
      rows = lines[0].map(([time], at) => [time, ...lines.map((line) => line[at]?.[1] ?? 0)]);
      latest = series.map(([name]) => (isRate ? field(`${name}_details`)?.rate : field(name)));
      label();
      draw();
    },
  };
}

/** @param {AbortSignal} signal */
export const backlogChart = (signal) =>
  chart(signal, "Backlog", [
    ["messages_ready", "Ready"],
    ["messages_unacknowledged", "Unacked"],
  ]);

/** @param {AbortSignal} signal */
export const ratesChart = (signal) =>
  chart(
    signal,
    "Rates",
    [
      ["publish", "In"],
      ["deliver_get", "Out"],
      ["ack", "Acked"],
    ],
    { isRate: true },
  );
