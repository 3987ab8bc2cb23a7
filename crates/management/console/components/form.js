// Fields. Each has an `element` to show, and a `value` to read that throws an error in words if it is unusable.

import { div, fill, h, span } from "../lib/dom.js";
import { reason } from "../lib/format.js";
import { chosenVhost } from "../lib/preferences.js";
import { button, iconButton, notice } from "./parts.js";

/** @typedef {import("../lib/dom.js").Attributes} Attributes */

let lastId = 0;
const newId = () => `field-${++lastId}`;
const VERBATIM = { spellcheck: "false", autocapitalize: "off", autocomplete: "off" };

/** @template {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} C @param {string} label @param {C} control @param {string} [hint] */
function field(label, control, hint) {
  control.id = newId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint ? h("small", { id: `${control.id}-hint` }, hint) : null;
  return {
    element: div("field", h("label", { for: control.id }, label), control, help),
    control,
    value: () => control.value,
  };
}

/** @param {string} label @param {Attributes & {hint?: string}} attributes */
export const input = (label, { hint, ...attributes } = {}) =>
  field(label, h("input", { ...VERBATIM, ...attributes }), hint);

/** @param {string} label @param {string} [text] @param {string} [hint] */
export const textarea = (label, text, hint) => field(label, h("textarea", { ...VERBATIM, rows: 5 }, text), hint);

/** @param {string} label @param {(string | [value: string, text: string])[]} choices @param {string} [chosen] @param {string} [hint] */
export function select(label, choices, chosen, hint) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  const options = pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return field(label, h("select", { required: !pairs.length }, options), hint);
}

/** @param {string[]} vhosts */
export const vhostSelect = (vhosts) => select("Vhost", vhosts, chosenVhost());

/** @param {string} label @param {boolean} checked @param {string} [hint] */
export function checkbox(label, checked = false, hint) {
  const control = h("input", { type: "checkbox", checked });
  const element = h("label", { class: "check" }, control, span("", label, hint && h("small", {}, hint)));
  return { element, control, value: () => control.checked };
}

/** @param {HTMLInputElement} control @param {(typed: string) => Promise<string[]>} find */
export function suggest(control, find) {
  const list = h("datalist", { id: newId() });
  const update = async () => {
    // Suggestions are a convenience, and the field works without them.
    const names = await find(control.value).catch(() => []);
    fill(
      list,
      names.map((value) => h("option", { value })),
    );
  };
  control.setAttribute("list", list.id);
  control.after(list);
  for (const event of ["focus", "input"]) control.addEventListener(event, update);
}

/** What is JSON is taken as JSON, and the rest as text. @param {string} typed @returns {unknown} */
function parseValue(typed) {
  try {
    const value = JSON.parse(typed);
    // Such a number would lose digits.
    return Number.isInteger(value) && !Number.isSafeInteger(value) ? typed : value;
  } catch {
    return typed;
  }
}

/** @param {unknown} value */
const spell = (value) => (typeof value === "string" && parseValue(value) === value ? value : JSON.stringify(value));

/** Edits a field table. @param {string} label @param {Table} initial @param {string[]} knownKeys */
export function pairs(label, initial = {}, knownKeys = []) {
  const rows = div("pairs");
  const add = (name = "", text = "") => {
    const key = h("input", { ...VERBATIM, value: name, placeholder: "Key", "aria-label": "Key" });
    const value = h("input", { ...VERBATIM, value: text, placeholder: "Value", "aria-label": "Value" });
    const remove = () => {
      row.remove();
      adder.focus();
      rows.dispatchEvent(new Event("input", { bubbles: true }));
    };
    const row = div("pair", key, value, iconButton("close", "Remove", remove));
    rows.append(row);
    suggest(key, async () => knownKeys);
    return key;
  };
  const adder = button("Add", () => add().focus(), "small");
  for (const [key, value] of Object.entries(initial)) add(key, spell(value));
  const hint = h("small", {}, 'Values are JSON where they can be: 5 is a number, and "5" is text.');
  return {
    element: h("fieldset", { class: "field" }, h("legend", {}, label), rows, div("adder", adder, hint)),
    /** @returns {Table} */
    value() {
      const typed = [...rows.children].map((row) => [...row.querySelectorAll("input")].map(({ value }) => value));
      const entries = typed.filter(([key, text]) => key || text);
      for (const [index, [key, text]] of entries.entries()) {
        if (!key) throw new Error(`${label}: the value “${text}” has no key.`);
        if (entries.findIndex(([other]) => other === key) < index)
          throw new Error(`${label}: “${key}” is there twice.`);
      }
      return Object.fromEntries(entries.map(([key, text]) => [key, parseValue(text)]));
    },
  };
}

/** @param {{element: Child}[]} fields */
export const sideBySide = (...fields) =>
  div(
    "side-by-side",
    fields.map(({ element }) => element),
  );

/**
 * A form that cannot be sent twice at once, and that keeps its contents and says why if it fails.
 * @param {Child} body @param {{label: string, style?: string, beside?: Child}} action @param {() => Promise<unknown>} submit
 */
export function form(body, { label, style = "primary", beside }, submit) {
  const [problem, sender] = [div(""), h("button", { class: `button ${style}` }, label)];
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (sender.ariaBusy) return;
    sender.ariaBusy = "true";
    fill(problem);
    await submit().catch((failure) => fill(problem, notice("danger", reason(failure))));
    sender.ariaBusy = null;
  };
  return h("form", { onsubmit }, body, problem, h("footer", {}, beside, sender));
}
