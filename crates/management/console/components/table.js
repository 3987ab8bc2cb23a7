import { div, h, span } from "../lib/dom.js";
import { count, rate } from "../lib/format.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {string} [sort] The API's field to sort by.
 * @property {string} [style] `number` is aligned right, `minor` is left out on a phone, and `buttons` has no title.
 */
/** @typedef {{field: string, isReversed: boolean, choose: (field: string, isNumber: boolean) => void}} Order */

/** @template Row @param {Column<Row>} column @param {Order} [order] */
function head({ title, sort, style = "" }, order) {
  const direction = order && order.field === sort && (order.isReversed ? "descending" : "ascending");
  const label =
    order && sort
      ? h("button", { type: "button", onclick: () => order.choose(sort, style.includes("number")) }, title)
      : span(style === "buttons" ? "unseen" : "", title);
  return h("th", { scope: "col", class: style, "aria-sort": direction }, label);
}

/**
 * @template Row
 * @param {(Column<Row> | false)[]} offered @param {Row[]} rows
 * @param {{empty: Child, key?: (row: Row) => unknown, order?: Order}} options Rows with buttons need a `key`.
 */
export function table(offered, rows, { empty, key, order }) {
  if (!rows.length) return empty;
  const columns = offered.filter((column) => column !== false);
  const line = (/** @type {Row} */ row) =>
    h(
      "tr",
      { "data-key": key && JSON.stringify(key(row)) },
      columns.map(({ cell, style }) => h("td", { class: style }, cell(row))),
    );
  const titles = h(
    "tr",
    {},
    columns.map((column) => head(column, order)),
  );
  return div("scroller", h("table", {}, h("thead", {}, titles), h("tbody", {}, rows.map(line))));
}

/** Zeros recede, so that the eye finds the rest. @param {number} [number] */
export const countCell = (number) => span(number ? "" : "zero", count(number));

/** @param {Details} [details] */
export const rateCell = (details) => span(details?.rate ? "" : "zero", rate(details?.rate));

/**
 * @template {string} Field
 * @param {string} title @param {Field} field
 * @returns {Column<Partial<Record<Field, number>>>}
 */
export const countColumn = (title, field, style = "number minor") => ({
  title,
  style,
  sort: field,
  cell: (row) => countCell(row[field]),
});

/**
 * @param {string} title @param {Extract<keyof Stats, `${string}_details`>} field
 * @returns {Column<{message_stats?: Stats}>}
 */
export const rateColumn = (title, field, style = "number minor") => ({
  title,
  style,
  sort: `message_stats.${field}.rate`,
  cell: (row) => rateCell(row.message_stats?.[field]),
});

/** @type {Column<{vhost: string}>} */
export const vhostColumn = { title: "Vhost", sort: "vhost", cell: (row) => row.vhost };
