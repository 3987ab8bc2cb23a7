import { h } from "../lib/dom.js";
import { form } from "./form.js";
import { icon } from "./icon.js";
import { button } from "./parts.js";

const TOAST_MS = 5000;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text) {
  const element = h("div", { class: "toast" }, icon("good"), text);
  toasts.replaceChildren(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/**
 * Opens a modal form. It closes once `submit` succeeds, and what that returns is announced.
 * @param {object} options
 * @param {string} options.title @param {Child} options.body @param {string} options.action
 * @param {boolean} [options.isDestructive] Makes Cancel the default.
 * @param {(closed: AbortSignal) => Promise<string>} options.submit
 * @param {() => unknown} [options.after] Runs after a success.
 */
export function dialog({ title, body, action, isDestructive, submit, after }) {
  const closing = new AbortController();
  const cancel = button("Cancel", () => element.close());
  cancel.autofocus = !!isDestructive;
  const content = form(
    body,
    { label: action, style: isDestructive ? "destructive" : "primary", beside: cancel },
    async () => {
      toast(await submit(closing.signal));
      element.close();
      after?.();
    },
  );
  const onclose = () => {
    closing.abort();
    element.remove();
  };
  /** @type {HTMLDialogElement} */
  const element = h("dialog", { "aria-label": title, onclose }, h("h2", {}, title), content);
  document.body.append(element);
  element.showModal();
  return closing.signal;
}

/**
 * Asks before something that cannot be undone.
 * @param {string} action @param {string} title @param {Child} consequence
 * @param {() => Promise<unknown>} act @param {string} outcome @param {() => unknown} after
 */
export function confirm(action, title, consequence, act, outcome, after) {
  const submit = () => act().then(() => outcome);
  dialog({ title, action, body: h("p", {}, consequence), isDestructive: true, submit, after });
}

export function closeDialogs() {
  for (const open of document.querySelectorAll("dialog")) open.close();
}
