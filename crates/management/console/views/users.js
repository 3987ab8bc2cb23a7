import { dialog } from "../components/dialog.js";
import { checkbox, input, sideBySide } from "../components/form.js";
import { badge, button, empty, heading, muted, nameLink } from "../components/parts.js";
import { table } from "../components/table.js";
import { get, path, requireUnused, send } from "../lib/api.js";
import { div, h, patch } from "../lib/dom.js";
import { address, go } from "../lib/router.js";

const TAGS = {
  management: "Uses the console, in own vhosts",
  monitoring: "Also sees all clients and totals",
  policymaker: "Also sets policies",
  administrator: "Does everything",
};

/** @param {User} user */
export const tagBadges = ({ tags }) =>
  div("chips", tags.length ? tags.map((tag) => badge(tag, "accent")) : muted("AMQP only"));

/** Creates a user, or changes `existing`. @param {User | null} existing @param {(name: string) => void} after */
export function editUser(existing, after) {
  const name = input("Name", { required: true, value: existing?.name, readonly: !!existing });
  const hint = existing
    ? "Leave it empty to keep the current one. A new one ends the user's console sessions."
    : "With none, the user can log in only by certificate.";
  const password = input("Password", { type: "password", autocomplete: "new-password", hint });
  const tags = Object.entries(TAGS).map(([tag, meaning]) => ({
    tag,
    ...checkbox(tag, existing?.tags.includes(tag), meaning),
  }));
  dialog({
    title: existing ? "Edit user" : "New user",
    action: existing ? "Save" : "Create",
    body: [
      name.element,
      password.element,
      h("fieldset", { class: "field" }, h("legend", {}, "Tags"), sideBySide(...tags)),
    ],
    async submit() {
      if (!existing) await requireUnused("users", name.value());
      const others = existing?.tags.filter((tag) => !Object.hasOwn(TAGS, tag)) ?? [];
      // A PUT would end the password that is left out.
      await send(existing ? "PATCH" : "PUT", (existing ? "leveret/" : "") + path`users/${name.value()}`, {
        tags: [...tags.filter((box) => box.value()).map(({ tag }) => tag), ...others],
        password: password.value() || (existing ? undefined : ""),
      });
      return existing ? "User saved" : "User created";
    },
    after: () => after(name.value()),
  });
}

/** @param {import("../lib/polling.js").Visit} visit */
export function usersView(visit) {
  const content = div("card");
  visit.poll(
    () => Promise.all([get("users", { columns: "name,tags" }), get("permissions", { columns: "user,vhost" })]),
    (/** @type {[User[], Grant[]]} */ [users, grants]) => {
      const vhosts = (/** @type {User} */ { name }) =>
        grants.filter(({ user }) => user === name).map(({ vhost }) => vhost);
      const rows = table(
        [
          { title: "Name", cell: ({ name }) => nameLink(address(["users", name]), name) },
          { title: "Tags", cell: tagBadges },
          { title: "Vhosts", cell: (user) => vhosts(user).join(", ") || badge("No access", "warning") },
        ],
        users,
        { empty: empty("user", "No users") },
      );
      patch(content, rows);
    },
  );
  const create = () => editUser(null, (name) => go(address(["users", name])));
  return [
    heading("Users", {
      below: "Tags open the console. Permissions open vhosts.",
      actions: button("New user", create, "primary"),
    }),
    content,
  ];
}
