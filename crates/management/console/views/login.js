import { form, input } from "../components/form.js";
import { muted, notice } from "../components/parts.js";
import { brand } from "../components/shell.js";
import { ApiError } from "../lib/api.js";
import { div, h } from "../lib/dom.js";
import { logIn } from "../lib/session.js";

/** @param {boolean} hasExpired @param {() => Promise<void>} enter */
export function loginView(hasExpired, enter) {
  document.title = "Log in · Leveret";
  const user = input("User name", { required: true, autocomplete: "username" });
  const password = input("Password", { type: "password", required: true, autocomplete: "current-password" });
  const fields = form([user.element, password.element], { label: "Log in" }, async () => {
    await logIn(user.value(), password.value()).catch((failure) => {
      const lacksTag = failure instanceof ApiError && failure.message === "Not management user";
      throw lacksTag ? new Error("This user has no tag that opens the console, such as “management”.") : failure;
    });
    await enter();
  });
  const greeting = hasExpired
    ? notice("neutral", "Your session has ended. Log in to carry on.")
    : muted("Log in with a user of this broker.");
  return h("main", { class: "login" }, div("card", h("h1", {}, brand()), greeting, fields));
}
