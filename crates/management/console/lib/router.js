// Addresses of views. They are in the fragment, so the server has one page and names may hold any character.

import { exchangeSegment, queryString } from "./api.js";

/** @param {string[]} segments @param {Query} query */
export const address = (segments, query = {}) => `#/${segments.map(encodeURIComponent).join("/")}${queryString(query)}`;

/** @param {Named} queue @param {string[]} tab */
export const queueAddress = ({ vhost, name }, ...tab) => address(["queues", vhost, name, ...tab]);

/** @param {Named} exchange @param {string[]} tab */
export const exchangeAddress = ({ vhost, name }, ...tab) =>
  address(["exchanges", vhost, exchangeSegment(name), ...tab]);

export function current() {
  const [path, ...query] = location.hash.replace(/^#\/?|\/+$/g, "").split("?");
  const decode = (/** @type {string} */ segment) => {
    try {
      return decodeURIComponent(segment);
    } catch {
      return segment;
    }
  };
  return { segments: path.split("/").map(decode), query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** @param {string} to */
export function go(to) {
  location.hash = to;
}

/** Notes a view's state in its address, without drawing it again. @param {Query} changes */
export function remember(changes) {
  const { segments, query } = current();
  history.replaceState(null, "", address(segments, { ...query, ...changes }));
}
