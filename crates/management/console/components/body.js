// A message's body, as indented JSON, text or hex.

import { div, fill, h, span } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { button, muted } from "./parts.js";

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g;
const MOST_INDENTS = 32;

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Works on the text, because parsing would round 64-bit numbers. @param {string} json */
export function indented(json) {
  const [tokens, out] = [json.match(JSON_TOKEN) ?? [], new DocumentFragment()];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MOST_INDENTS))}`;
  for (const [index, token] of tokens.entries()) {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if ("{[,".includes(token)) out.append(token + newLine());
    else if ("}]".includes(token)) out.append(newLine() + token);
    else if (token === ":") out.append(": ");
    else
      out.append(span(tokens[index + 1] === ":" ? "json-key" : token[0] === '"' ? "json-text" : "json-value", token));
  }
  return out;
}

/** @param {Uint8Array} data */
function hex(data) {
  const lines = [];
  for (let offset = 0; offset < data.length; offset += 16) {
    const line = [...data.subarray(offset, offset + 16)];
    const digits = line.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = line.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    lines.push(`${offset.toString(16).padStart(6, "0")}  ${digits.padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** @param {Message} message */
export function bodyViewer({ payload, payload_encoding, payload_bytes }) {
  const isText = payload_encoding === "string";
  const data = isText
    ? new TextEncoder().encode(payload)
    : Uint8Array.from(atob(payload), (byte) => byte.charCodeAt(0));
  /** @type {Record<string, () => Child>} */
  const forms = {
    ...(isText && isJson(payload) && { JSON: () => indented(payload) }),
    Text: () => new TextDecoder().decode(data),
    Hex: () => hex(data),
  };
  const shown = h("pre", { tabindex: 0, "aria-label": "Body" });
  const switches = Object.keys(forms).map((name) => button(name, () => choose(name), "small"));
  /** @param {string} name */
  function choose(name) {
    shown.className = name.toLowerCase();
    fill(shown, forms[name]());
    for (const each of switches) each.ariaPressed = String(each.textContent === name);
  }
  choose(isText ? Object.keys(forms)[0] : "Hex");
  const size =
    data.length < payload_bytes ? `The first ${bytes(data.length)} of ${bytes(payload_bytes)}` : bytes(payload_bytes);
  return div("body", div("actions", div("segments", switches), muted(size)), shown);
}
