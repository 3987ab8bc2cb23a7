// The two things that the browser keeps: the theme, and the vhost that lists are narrowed to.

import { session } from "./session.js";

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
darkSystem.onchange = applyTheme;

export function applyTheme() {
  document.documentElement.dataset.theme =
    localStorage.getItem("leveret-theme") ?? (darkSystem.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}

export function switchTheme() {
  const isToDark = document.documentElement.dataset.theme !== "dark";
  if (isToDark === darkSystem.matches) localStorage.removeItem("leveret-theme");
  else localStorage.setItem("leveret-theme", isToDark ? "dark" : "light");
  applyTheme();
}

/** Empty for all of them. */
export const chosenVhost = () => session.vhosts.find((name) => name === sessionStorage.getItem("leveret-vhost")) ?? "";

/** @param {string} vhost */
export const chooseVhost = (vhost) => sessionStorage.setItem("leveret-vhost", vhost);

/** Whether a list can hold things from several vhosts, and so must say which. */
export const spansVhosts = () => session.vhosts.length + session.closedVhostCount > 1 && !chosenVhost();
