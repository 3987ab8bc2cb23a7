// Asking before a change of settings removes messages.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { dialog } from "./dialog.js";
import { code } from "./parts.js";

const MOST_LISTED = 10;

/** @param {Loss} loss */
const line = ({ queue, vhost, messages, dead_lettered }) =>
  h(
    "li",
    {},
    code(queue),
    ` in ${vhost}: ${plural(messages, "message")} ${dead_lettered ? "dead-lettered" : "destroyed"}`,
  );

/**
 * Sends a request that only counts. If the change would remove messages, this asks, and throws unless the user agrees.
 * @param {string} method @param {string} address @param {unknown} [body]
 * @returns {Promise<boolean>} Whether the user has agreed to a loss.
 */
export async function acceptLosses(method, address, body) {
  /** @type {{losses: Loss[]}} */
  const { losses } = await send(method, address, body);
  if (!losses.length) return false;
  const total = losses.reduce((sum, loss) => sum + loss.messages, 0);
  const unlisted = losses.length - MOST_LISTED;
  return new Promise((resolve, reject) => {
    const closed = dialog({
      title: `Remove ${plural(total, "message")}?`,
      action: "Remove them",
      isDestructive: true,
      body: [
        h("p", {}, "Under the new settings these would expire, or be over a limit."),
        h("ul", {}, losses.slice(0, MOST_LISTED).map(line), unlisted > 0 && h("li", {}, `and ${unlisted} more`)),
      ],
      async submit() {
        resolve(true);
        return "Applying the change";
      },
    });
    closed.addEventListener("abort", () => reject(new Error("Nothing was changed.")));
  });
}

/**
 * Sends a request of RabbitMQ's that can change policies, once any loss has been accepted.
 * @param {string} method @param {string} address @param {unknown} [body]
 */
export async function sendAfterAsking(method, address, body) {
  await acceptLosses(method, `leveret/preview/${address}`, body);
  await send(method, address, body);
}
