import { get, within } from "../lib/api.js";
import { input, suggest } from "./form.js";

/**
 * A field for the name of a queue or an exchange, which suggests those that exist.
 * @param {string} label @param {string} vhost @param {() => string} collection
 */
export function nameInput(label, vhost, collection) {
  const field = input(label, { required: true });
  suggest(field.control, async (name) => {
    /** @type {Paged<Named>} */
    const { items } = await get(within(collection(), vhost), { page: 1, page_size: 20, name, columns: "name" });
    return items.map((item) => item.name).filter(Boolean);
  });
  return field;
}
