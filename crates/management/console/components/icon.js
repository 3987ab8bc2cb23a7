import { svg } from "../lib/dom.js";

const OUTLINES = {
  overview: "M3 12h4l3-7 4 14 3-7h4",
  queue: "M3 7h18v10H3zM12 7v10M16.5 7v10",
  exchange: "M3 12h6M9 12c4 0 4-6 8-6h4M9 12c4 0 4 6 8 6h4M9 12h12",
  connection: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  channel: "M4 8h16l-4-4M20 16H4l4 4",
  drop: "M12 4v11M7 10l5 5 5-5M5 20h14",
  user: "M8 8a4 4 0 1 0 8 0 4 4 0 1 0-8 0M4 21c1-8 15-8 16 0",
  vhost: "M12 3l9 5-9 5-9-5zM3 14l9 5 9-5",
  policy: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4v6M9 14v6",
  limit: "M4 18a9 9 0 1 1 16 0M12 14l4-5",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  theme: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
  leave: "M10 4H5v16h5M10 12h10l-4-4M20 12l-4 4",
  menu: "M4 7h16M4 12h16M4 17h16",
  close: "M6 6l12 12M18 6L6 18",
  next: "M9 6l6 6-6 6",
  good: "M3 12a9 9 0 1 0 18 0 9 9 0 1 0-18 0M8 12.5l3 3 5-6",
  neutral: "M3 12a9 9 0 1 0 18 0 9 9 0 1 0-18 0M12 11v5M12 8v.01",
  warning: "M12 4l9.5 16h-19zM12 10v4M12 17v.01",
  danger: "M8 3h8l5 5v8l-5 5H8l-5-5V8zM12 8v5M12 16v.01",
};

/** @typedef {keyof typeof OUTLINES} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: OUTLINES[name] }));
