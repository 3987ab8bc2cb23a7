// A table that the broker searches, sorts and pages, so that its cost does not depend on how many rows there are.

import { ApiError, get } from "../lib/api.js";
import { div, h, patch } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { debounced } from "../lib/polling.js";
import { current, remember } from "../lib/router.js";
import { button, empty, muted } from "./parts.js";
import { table } from "./table.js";

const PAGE_SIZE = 50;

/**
 * @template {Named} Row
 * @param {import("../lib/polling.js").Visit} visit
 * @param {object} options
 * @param {string} options.noun @param {string} options.path @param {string[]} options.fields @param {Query} [options.samples]
 * @param {(import("./table.js").Column<Row> | false)[]} options.columns @param {() => Child} options.none
 * @param {(row: Row) => string} [options.searched] Text to search here, where the broker's search by name would not do.
 * @param {(rows: Row[]) => Promise<void>} [options.prepare] Loads what else the cells of a page need.
 */
export function listing(visit, { noun, path, fields, samples, columns, none, searched, prepare }) {
  const { query } = current();
  let [page, sort, isReversed] = [Math.max(1, Number.parseInt(query.page, 10) || 1), query.sort ?? "", !!query.reverse];
  const [rows, footer] = [div(""), div("pager")];
  const label = `Search ${noun}`;
  const search = h("input", { type: "search", placeholder: label, "aria-label": label, value: query.search });

  /** @returns {Promise<Paged<Row>>} */
  async function load() {
    const wanted = { columns: fields.join(), sort, sort_reverse: isReversed, ...samples };
    if (searched && search.value) return sift(await get(path, wanted), searched);
    try {
      return await get(path, { page, page_size: PAGE_SIZE, name: search.value, ...wanted });
    } catch (failure) {
      // The list has shrunk, and this page is past its end.
      if (page === 1 || !(failure instanceof ApiError) || failure.status !== 400) throw failure;
      page = 1;
      return load();
    }
  }

  /** @param {Row[]} all @param {(row: Row) => string} textOf @returns {Paged<Row>} */
  function sift(all, textOf) {
    const found = all.filter((row) => textOf(row).toLowerCase().includes(search.value.toLowerCase()));
    const page_count = Math.ceil(found.length / PAGE_SIZE);
    if (page > page_count) page = 1;
    const items = found.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
    return { items, page, page_count, filtered_count: found.length, total_count: all.length };
  }

  /** @param {number} to */
  function turn(to) {
    page = to;
    remember({ search: search.value, sort, reverse: isReversed, page: page > 1 && page });
    reload();
  }

  /** @param {string} field @param {boolean} isNumber */
  function choose(field, isNumber) {
    [sort, isReversed] = [field, field === sort ? !isReversed : isNumber];
    turn(1);
  }

  /** @param {string} text @param {number} to @param {number} last */
  const step = (text, to, last) =>
    Object.assign(
      button(text, () => turn(to), "small"),
      { disabled: to < 1 || to > last },
    );

  async function loadAndPrepare() {
    const loaded = await load();
    await prepare?.(loaded.items);
    return loaded;
  }

  const reload = visit.poll(loadAndPrepare, ({ items, filtered_count, total_count, page_count }) => {
    const unmatched = empty(
      "neutral",
      `No ${noun} match`,
      `None of ${count(total_count)} has “${search.value}” in its name.`,
    );
    const order = { field: sort, isReversed, choose };
    patch(
      rows,
      table(columns, items, { empty: total_count ? unmatched : none(), order, key: (row) => [row.vhost, row.name] }),
    );
    const skipped = (page - 1) * PAGE_SIZE;
    patch(
      footer,
      items.length > 0 && muted(`${count(skipped + 1)}–${count(skipped + items.length)} of ${count(filtered_count)}`),
      page_count > 1 && [step("Previous", page - 1, page_count), step("Next", page + 1, page_count)],
    );
  });
  search.oninput = debounced(() => turn(1), visit.signal);
  return h("section", { class: "card" }, div("toolbar", search, footer), rows);
}
