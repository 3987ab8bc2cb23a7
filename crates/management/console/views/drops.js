import { code, empty, exchangeLink, heading, queueLink } from "../components/parts.js";
import { countCell, table, vhostColumn } from "../components/table.js";
import { get, queryString, within } from "../lib/api.js";
import { div, h, patch } from "../lib/dom.js";
import { clock, fieldValue, moment } from "../lib/format.js";
import { chosenVhost, spansVhosts } from "../lib/preferences.js";
import { exchangeAddress } from "../lib/router.js";

const MOST_SHOWN = 200;

/** @type {Record<string, string>} */
const CAUSES = {
  unroutable: "No binding matched",
  expired: "Expired",
  overflow: "The queue was full",
  rejected: "Rejected by a consumer",
  delivery_limit: "Over the delivery limit",
  duplicate: "Duplicate",
  missing_dead_letter_exchange: "The dead-letter exchange is missing",
  unroutable_dead_letter: "No binding took the dead letter",
  dead_letter_cycle: "Dead-lettered in a cycle",
  unfinished_filter: "A filter could not finish, so the publish was nacked",
};

/** @param {string} reason */
export const dropCause = (reason) => CAUSES[reason] ?? reason;

/** The queue that dropped it, or else the exchange that could not route it. @param {Drop} drop */
export const placeLink = ({ vhost, queue, exchange }) =>
  queue === null ? exchangeLink({ vhost, name: exchange ?? "" }) : queueLink({ vhost, name: queue });

/** @param {Drop} drop */
function traceLink({ vhost, reason, exchange, routing_key: key }) {
  if (reason !== "unroutable" || exchange === null) return null;
  return h(
    "a",
    { class: "button small", href: exchangeAddress({ vhost, name: exchange }) + queryString({ key }) },
    "Trace",
  );
}

/** @param {import("../lib/polling.js").Visit} visit */
export function dropsView(visit) {
  const content = div("card");
  visit.poll(
    () => get(within("leveret/drops", chosenVhost())),
    (/** @type {Drop[]} */ drops) => {
      const rows = table(
        [
          { title: "Last", style: "minor", cell: ({ time }) => h("time", { title: moment(time) }, clock(time)) },
          { title: "Why", cell: ({ reason }) => dropCause(reason) },
          spansVhosts() && { ...vhostColumn, style: "minor" },
          { title: "Where", cell: placeLink },
          { title: "Key", style: "minor", cell: ({ routing_key: key }) => key !== null && code(fieldValue(key)) },
          { title: "Count", style: "number", cell: (drop) => countCell(drop.count) },
          { title: "Actions", style: "buttons", cell: traceLink },
        ],
        drops.slice(0, MOST_SHOWN),
        {
          empty: empty(
            "good",
            "Nothing has been dropped",
            "Messages that expire, overflow or match no binding are listed here.",
          ),
        },
      );
      patch(content, rows);
    },
  );
  return [heading("Drops", { below: "The latest messages that the broker let go of, and why." }), content];
}
