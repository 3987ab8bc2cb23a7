// The names that clients give their connections. Channels and consumers come with only an address.

import { get } from "./api.js";

/** By the broker's name for the connection. @type {Map<string, string | undefined>} */
let known = new Map();

/** @param {string} channel */
const connectionOf = (channel) => channel.replace(/ \(\d+\)$/, "");

/** A name never changes, so the broker is asked only when a connection is new. @param {string[]} channels */
export async function learnClients(channels) {
  const wanted = channels.map(connectionOf);
  if (wanted.every((name) => known.has(name))) return;
  /** @type {Connection[]} */
  const visible = await get("connections", { columns: "name,user_provided_name" });
  known = new Map(wanted.map((name) => [name, undefined]));
  for (const { name, user_provided_name } of visible) known.set(name, user_provided_name ?? undefined);
}

/** @param {string} channel */
export const clientOf = (channel) => known.get(connectionOf(channel));

/** Leaves out the broker's own address, which is the same for all. @param {string} name */
export const shortName = (name) => name.replace(/ -> \S+/, "");
