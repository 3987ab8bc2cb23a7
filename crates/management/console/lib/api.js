// The HTTP API. Addresses are relative to the page, so they hold under any path prefix.

const TIMEOUT_MS = 15_000;
const UNREACHABLE = 0;

/** Tells of `reachable`, `unreachable` and `logged-out`. */
export const link = new EventTarget();

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
    this.isUnreachable = status === UNREACHABLE;
  }
}

/** A template tag that makes each value one segment of a path. @param {TemplateStringsArray} parts @param {string[]} names */
export function path(parts, ...names) {
  // A browser resolves these even when they are encoded, so the request would go to some other object.
  const dots = names.find((name) => name === "." || name === "..");
  if (dots) throw new Error(`A browser cannot address something named “${dots}”. Use the command line.`);
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/** The path of a collection in one vhost, or in all. @param {string} collection @param {string} vhost */
export const within = (collection, vhost) => (vhost ? collection + path`/${vhost}` : collection);

/** What the API calls an exchange in a path. @param {string} name */
export const exchangeSegment = (name) => name || "amq.default";

/** Leaves out what is empty. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}` : "";
}

/** @param {string} address @param {RequestInit} options */
async function exchange(address, options) {
  try {
    const response = await fetch(`api/${address}`, options);
    const isFromProxy = response.status >= 502 && response.headers.get("content-type") !== "application/json";
    if (!isFromProxy) return { response, text: await response.text() };
  } catch {
    // The browser does not say why.
  }
  link.dispatchEvent(new Event("unreachable"));
  throw new ApiError(UNREACHABLE, "The broker cannot be reached.");
}

/** @param {Response} response @param {string} text */
function refusal({ status }, text) {
  try {
    const { error, reason } = JSON.parse(text);
    // The other spelling is for a known user who lacks a right.
    if (error !== "not_authorized") return new ApiError(status, String(reason ?? error));
    link.dispatchEvent(new Event("logged-out"));
    return new ApiError(status, "The user name or password is wrong.");
  } catch {
    return new ApiError(status, `The broker answered with status ${status}.`);
  }
}

/**
 * @param {string} method @param {string} address @param {unknown} [body] Sent as JSON, unless it is a file.
 * @param {Record<string, string>} [headers]
 */
async function sendForText(method, address, body, headers) {
  const { response, text } = await exchange(address, {
    method,
    headers: { "content-type": "application/json", "x-requested-with": "console", ...headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
    signal: method === "GET" ? AbortSignal.timeout(TIMEOUT_MS) : null,
  });
  link.dispatchEvent(new Event("reachable"));
  if (!response.ok) throw refusal(response, text);
  return text;
}

/** @param {Parameters<typeof sendForText>} request @returns {Promise<any>} */
export const send = async (...request) => JSON.parse((await sendForText(...request)) || "null");

/** Saves an answer byte for byte. @param {string} address @param {string} fileName */
export async function download(address, fileName) {
  const href = URL.createObjectURL(new Blob([await sendForText("GET", address)], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), TIMEOUT_MS);
}

/** @param {string} address @param {Query} query */
export const get = (address, query = {}) => send("GET", address + queryString(query));

/** The API's PUT also overwrites, which a form that says “new” must not do. @param {string} list @param {string} name */
export async function requireUnused(list, name) {
  /** @type {{name: string}[]} */
  const taken = await get(list, { columns: "name" });
  if (taken.some((each) => each.name === name)) throw new Error(`The name “${name}” is taken.`);
}
