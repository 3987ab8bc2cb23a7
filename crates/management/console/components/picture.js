// Draws exchanges, bindings and queues from left to right, with a traced message's path lit.

import { div, h, svg } from "../lib/dom.js";
import { count, duration, exchangeName, fieldValue } from "../lib/format.js";
import { exchangeAddress, queueAddress } from "../lib/router.js";

/** @typedef {"taken" | "near" | "idle"} State */
/** @typedef {{name: string, isQueue: boolean, note: string, state: State, depth: number, y: number, edges: Edge[]}} Stop */
/** @typedef {{label: string, state: State, to: Stop, y: number, isFirstWay: boolean}} Edge */
/** @typedef {Route & {state: State, label: string}} Line */

/** @typedef {{left: number, width: number, gap: number}} Column */

const MOST_IDLE_LINES = 40;
const MOST_LINES = 200;
const [NODE_HEIGHT, ROW, MARGIN] = [44, 54, 16];
/** Text is monospaced, so its width is known without laying it out. */
const [CELL, MOST_NAME_CELLS, MOST_LABEL_CELLS] = [7.3, 24, 30];
/** A picture shrinks to fit down to this scale, and then scrolls. */
const LEAST_SCALE = 0.7;
const RANK = { taken: 0, near: 1, idle: 2 };

/** An explanation gives values as text, and a listing as JSON. @param {Route} route */
function identity({ source, destination_type, destination, routing_key, arguments: table }) {
  const values = Object.entries(table).map(([key, value]) => `${key}=${typeof value === "object" ? "" : value}`);
  return JSON.stringify([source, destination_type, destination, routing_key, values.sort()]);
}

/** @param {Route} route */
function describe({ routing_key, arguments: table }) {
  const conditions = Object.entries(table).map(([key, value]) =>
    key === "x-filter" ? `if ${value}` : `${key}=${fieldValue(value)}`,
  );
  return [routing_key, ...conditions].filter(Boolean).join(" ");
}

/** Every line that could be drawn, by its source. @param {Route[]} bindings @param {Explanation | null} trace */
function linesBySource(bindings, trace) {
  /** @type {Map<string, Line>} */
  const lines = new Map();
  /** @param {Route} route @param {State} state */
  const add = (route, state, label = describe(route)) => lines.set(identity(route), { ...route, state, label });
  for (const route of bindings) if (route.source) add(route, "idle");
  for (const { binding } of trace?.near_misses ?? []) if (binding) add(binding, "near");
  for (const route of trace?.bindings ?? []) add(route, "taken");
  for (const { name, alternate } of trace?.exchanges ?? []) {
    if (alternate === null) continue;
    add(
      { source: name, destination: alternate, destination_type: "exchange", routing_key: "\0", arguments: {} },
      "taken",
      "(alternate)",
    );
  }
  /** @type {Map<string, Line[]>} */
  const bySource = new Map();
  for (const line of lines.values()) {
    if (!bySource.get(line.source)?.push(line)) bySource.set(line.source, [line]);
  }
  return bySource;
}

/** Walks outwards from the exchange. Lit lines are kept before idle ones. @param {Exchange} root @param {Route[]} bindings @param {Explanation | null} trace */
function gather(root, bindings, trace) {
  const bySource = linesBySource(bindings, trace);
  /** @type {Map<string, Stop>} */
  const originals = new Map();
  /** @type {Stop[]} */
  const stops = [];
  /** @param {string} name @param {boolean} isQueue @param {number} depth */
  function place(name, isQueue, depth) {
    const visited = isQueue ? undefined : trace?.exchanges.find((exchange) => exchange.name === name);
    const type = visited?.type ?? (depth ? "" : root.type);
    const note = isQueue
      ? "queue"
      : visited?.delay_ms
        ? `holds it for ${duration(visited.delay_ms)}`
        : `${type} exchange`;
    const state = visited || (isQueue && trace?.queues.includes(name)) ? "taken" : "idle";
    /** @type {Stop} */
    const stop = { name, isQueue, note, state, depth, y: 0, edges: [] };
    if (originals.has(`${isQueue}:${name}`)) stop.note = `the same ${isQueue ? "queue" : "exchange"}`;
    else originals.set(`${isQueue}:${name}`, stop);
    stops.push(stop);
    return stop;
  }
  let [drawn, omitted] = [0, 0];
  place(root.name, false, 0);
  for (const stop of originals.values()) {
    const all = (!stop.isQueue && bySource.get(stop.name)) || [];
    const ranked = all.toSorted((one, other) => RANK[one.state] - RANK[other.state]);
    const kept = new Set(
      ranked.filter((line, at) => drawn + at < (line.state === "idle" ? MOST_IDLE_LINES : MOST_LINES)),
    );
    [drawn, omitted] = [drawn + kept.size, omitted + all.length - kept.size];
    for (const { destination, destination_type, label, state } of all.filter((line) => kept.has(line))) {
      const isQueue = destination_type === "queue";
      const original = originals.get(`${isQueue}:${destination}`);
      // Lines only go to the next column. What stands in another is drawn again, as an end.
      const known = original?.depth === stop.depth + 1 ? original : undefined;
      const to = known ?? place(destination, isQueue, stop.depth + 1);
      if (state === "near" && to.state === "idle") to.state = "near";
      stop.edges.push({ label, state, to, y: 0, isFirstWay: !known });
    }
  }
  return { stops, omitted };
}

/** Gives each edge a row of its own, so that no labels collide. Returns the next free row. @param {Stop} stop @param {number} row */
function arrange(stop, row) {
  let next = row;
  for (const edge of stop.edges) {
    const own = next;
    next = edge.isFirstWay ? arrange(edge.to, own) : own + 1;
    edge.y = edge.isFirstWay ? edge.to.y : (own + 0.5) * ROW;
  }
  next = Math.max(next, row + 1);
  // In a tall picture the exchange stays near the top, where it is seen.
  stop.y = (row + Math.min((next - row) / 2, 4.5)) * ROW;
  return next;
}

/** Wide scripts take more than a cell for each letter. @param {string} text */
const cellsOf = (text) => [...text].reduce((sum, letter) => sum + (letter > "\u2e7f" ? 1.7 : 1), 0);

/** @param {string} text @param {number} cells */
function shorten(text, cells) {
  if (cellsOf(text) <= cells) return text;
  const kept = [...text].slice(0, cells);
  while (cellsOf(kept.join("")) > cells - 1) kept.pop();
  return `${kept.join("")}…`;
}

/** Makes each column, and the gap after it, as wide as its text. The last is the right edge. @param {Stop[]} stops */
function measure(stops) {
  /** @type {Column[]} */
  const columns = [];
  /** @param {string[]} texts @param {number} most */
  const widest = (texts, most) => Math.min(most, Math.max(0, ...texts.map(cellsOf))) * CELL;
  for (let left = MARGIN; ; ) {
    const own = stops.filter((stop) => stop.depth === columns.length);
    const labels = own.flatMap((stop) => stop.edges.map((edge) => edge.label));
    const width =
      32 +
      widest(
        own.flatMap((stop) => [exchangeName(stop.name), stop.note.slice(2)]),
        MOST_NAME_CELLS,
      );
    const gap = labels.length ? 80 + widest(labels, MOST_LABEL_CELLS) : 0;
    columns.push({ left, width, gap });
    if (!own.length) return columns;
    left += width + gap;
  }
}

/** @param {Column[]} columns @param {Stop} from @param {Edge} edge */
function drawEdge(columns, from, { label, state, to, y }) {
  const { left, width, gap } = columns[from.depth];
  const [start, end] = [left + width, columns[to.depth].left];
  const [bend, straightEnd] = [start + 44, start + gap - 28];
  const outward = `M${start} ${from.y}C${start + 26} ${from.y} ${start + 18} ${y} ${bend} ${y}H${straightEnd}`;
  const reach = (end - straightEnd) / 2;
  const inward = `C${straightEnd + reach} ${y} ${end - reach} ${to.y} ${end - 5} ${to.y}`;
  return svg(
    "g",
    { class: `edge ${state}` },
    svg("title", {}, label),
    svg("path", { d: outward + inward }),
    svg("path", { class: "arrow", d: `M${end} ${to.y}l-8 -4.5v9z` }),
    svg("text", { x: bend + 4, y: y - 8 }, shorten(label, MOST_LABEL_CELLS)),
  );
}

/** @param {string} vhost @param {Column} column @param {Stop} stop */
function drawStop(vhost, { left: x, width }, stop) {
  const { name, isQueue, note, state } = stop;
  const [y, shown] = [stop.y - NODE_HEIGHT / 2, exchangeName(name)];
  const outcome = { taken: ", reached", near: ", nearly reached", idle: "" }[state];
  return svg(
    "a",
    {
      href: (isQueue ? queueAddress : exchangeAddress)({ vhost, name }),
      class: `stop ${state}`,
      "aria-label": `${shown}${outcome}`,
    },
    svg("title", {}, shown),
    svg("rect", { x, y, width, height: NODE_HEIGHT, rx: isQueue ? 6 : NODE_HEIGHT / 2 }),
    svg("text", { x: x + 16, y: y + 19 }, shorten(shown, MOST_NAME_CELLS)),
    svg("text", { x: x + 16, y: y + 34, class: "note" }, note),
  );
}

/** @param {Exchange} root @param {Route[]} bindings @param {Explanation | null} trace */
export function picture(root, bindings, trace) {
  const { stops, omitted } = gather(root, bindings, trace);
  const height = arrange(stops[0], 0) * ROW;
  const columns = measure(stops);
  const width = columns[columns.length - 1].left + MARGIN;
  const edges = stops.flatMap((from) => from.edges.map((edge) => ({ from, edge })));
  const litLast = edges.sort((one, other) => RANK[other.edge.state] - RANK[one.edge.state]);
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Routing picture" },
    litLast.map(({ from, edge }) => drawEdge(columns, from, edge)),
    stops.map((stop) => drawStop(root.vhost, columns[stop.depth], stop)),
  );
  // The key keeps a patch from copying the style as an attribute, which the page's policy forbids.
  const frame = h("div", { "data-key": width }, drawing);
  frame.style.width = `clamp(${width * LEAST_SCALE}px, 100%, ${width}px)`;
  return [div("picture", frame), omitted > 0 && div("footnote", `${count(omitted)} more bindings are not drawn.`)];
}
