// Who is logged in, and what to offer them. The broker checks every request whatever is decided here.

import { get, send } from "./api.js";

const SESSION = "leveret/session";

export const session = {
  /** @type {Login} */
  login: { name: null },
  /** Those whose queues and exchanges the user can see. @type {string[]} */
  vhosts: [],
  /** Those of which a monitoring user sees only the clients and the totals. */
  closedVhostCount: 0,
};

/** Returns whether anyone is logged in. */
export async function loadSession() {
  session.login = await get(SESSION);
  /** @type {Vhost[]} */
  const vhosts = session.login.name === null ? [] : await get("vhosts", { columns: "name" });
  session.vhosts = vhosts.map(({ name }) => name).filter((name) => is("administrator") || grantIn(name));
  session.closedVhostCount = vhosts.length - session.vhosts.length;
  return session.login.name !== null;
}

/** @param {string} username @param {string} password */
export const logIn = (username, password) => send("POST", SESSION, { username, password });

export const logOut = () => send("DELETE", SESSION);

/** @param {"monitoring" | "policymaker" | "administrator"} tag */
export const is = (tag) => (session.login.tags ?? []).some((own) => own === tag || own === "administrator");

/** @param {string} vhost */
const grantIn = (vhost) => session.login.permissions?.find((grant) => grant.vhost === vhost);

/** @param {Right} right @param {Named} object */
export function may(right, { vhost, name }) {
  const pattern = grantIn(vhost)?.[right];
  try {
    return !!pattern && new RegExp(pattern).test(name || "amq.default");
  } catch {
    // The broker's patterns have syntax that a browser's lack.
    return true;
  }
}

/** The vhosts in which the user may declare something. */
export const configurableVhosts = () =>
  session.vhosts.filter((vhost) => !/^(\^\$)?$/.test(grantIn(vhost)?.configure ?? ""));
