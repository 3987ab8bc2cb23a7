// Starts the console, and shows the view that the address names.

import { closeDialogs, toasts } from "./components/dialog.js";
import { empty, heading, notice } from "./components/parts.js";
import { shell } from "./components/shell.js";
import { ApiError, link } from "./lib/api.js";
import { div, fill, h, patch } from "./lib/dom.js";
import { clock, reason } from "./lib/format.js";
import { Visit } from "./lib/polling.js";
import { applyTheme } from "./lib/preferences.js";
import { current } from "./lib/router.js";
import { is, loadSession, logOut, session } from "./lib/session.js";
import { SECTIONS } from "./views/index.js";
import { loginView } from "./views/login.js";

const RETRY_MS = 2000;
const SESSION_INTERVAL_MS = 30_000;

const [root, outage] = [div(""), div("outage")];
/** @type {ReturnType<typeof shell> | undefined} */
let frame;
/** @type {Visit | undefined} */
let visit;
let lastHeard = 0;

const offered = () => SECTIONS.filter(({ tag }) => !tag || is(tag));
const notFound = () =>
  empty("neutral", "There is nothing here", [
    "It may have been deleted. ",
    h("a", { href: "#/" }, "Go to the overview"),
  ]);

function endVisit() {
  visit?.end();
  closeDialogs();
}

function showView() {
  if (!frame) return;
  endVisit();
  const [problem, content] = [div(""), div("stack")];
  /** @param {unknown} failure */
  const report = (failure) => {
    const known = failure instanceof ApiError ? failure : undefined;
    content.hidden = known?.status === 404;
    patch(
      problem,
      content.hidden ? notFound() : !!failure && !known?.isUnreachable && notice("danger", reason(failure)),
    );
  };
  visit = new Visit(report);
  const [segment, ...names] = current().segments;
  const section = offered().find((each) => each.segment === segment);
  const view = names.length ? section?.one : section?.all;
  fill(frame.main, problem, content);
  frame.closeMenu();
  // Rights and vhosts can change while the console is open.
  const navigation = () => frame?.update(offered(), segment);
  navigation();
  visit.poll(loadSession, (isLoggedIn) => (isLoggedIn ? navigation() : showLogin(true)), SESSION_INTERVAL_MS);
  try {
    fill(content, view ? view(visit, ...names) : [heading("Not found"), notFound()]);
  } catch (failure) {
    fill(content, notice("danger", reason(failure)));
  }
}

/** @param {boolean} hasExpired */
function showLogin(hasExpired) {
  endVisit();
  [frame, session.login] = [undefined, { name: null }];
  fill(root, loginView(hasExpired, start));
  root.querySelector("input")?.focus();
}

/** If logging out fails, the view comes back: the user must not be led to think that it worked. */
function leave() {
  endVisit();
  logOut().then(() => showLogin(false), showView);
}

async function start() {
  try {
    if (!(await loadSession())) return showLogin(false);
  } catch (failure) {
    if (!(failure instanceof ApiError && failure.isUnreachable)) return showLogin(false);
    setTimeout(start, RETRY_MS);
    return;
  }

  frame = shell({ redraw: showView, leave });
  fill(root, frame.element);
  showView();
}

link.addEventListener("logged-out", () => frame && showLogin(true));
link.addEventListener("reachable", () => {
  lastHeard = Date.now();
  fill(outage);
});
link.addEventListener("unreachable", () => {
  const staleness = lastHeard > 0 && ` What you see is from ${clock(lastHeard)}.`;
  patch(outage, notice("danger", h("strong", {}, "The broker cannot be reached."), staleness, " Trying again…"));
});
addEventListener("hashchange", () => {
  showView();
  frame?.main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("main input[type=search]");
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});

applyTheme();
document.body.append(outage, root, toasts);
start();
