// Every section of the console: the first segment of its address, who is offered it, and its views.

import { channelsView, channelView } from "./channels.js";
import { connectionsView, connectionView } from "./connections.js";
import { definitionsView } from "./definitions.js";
import { dropsView } from "./drops.js";
import { exchangeView } from "./exchange.js";
import { exchangesView } from "./exchanges.js";
import { limitsView } from "./limits.js";
import { overviewView } from "./overview.js";
import { policiesView } from "./policies.js";
import { queueView } from "./queue.js";
import { queuesView } from "./queues.js";
import { userView } from "./user.js";
import { usersView } from "./users.js";
import { vhostsView } from "./vhosts.js";

/** @typedef {(visit: import("../lib/polling.js").Visit, ...segments: string[]) => Child} View */
/** @typedef {import("../components/shell.js").Entry & {tag?: "policymaker" | "administrator", all: View, one?: View}} Section */

/** @type {Section[]} */
export const SECTIONS = [
  { segment: "", label: "Overview", icon: "overview", all: overviewView },
  { segment: "queues", label: "Queues", icon: "queue", all: queuesView, one: queueView },
  { segment: "exchanges", label: "Exchanges", icon: "exchange", all: exchangesView, one: exchangeView },
  { segment: "connections", label: "Connections", icon: "connection", all: connectionsView, one: connectionView },
  { segment: "channels", label: "Channels", icon: "channel", all: channelsView, one: channelView },
  { segment: "drops", label: "Drops", icon: "drop", all: dropsView },
  { segment: "users", label: "Users", icon: "user", tag: "administrator", all: usersView, one: userView },
  { segment: "vhosts", label: "Vhosts", icon: "vhost", tag: "administrator", all: vhostsView },
  { segment: "policies", label: "Policies", icon: "policy", tag: "policymaker", all: policiesView },
  { segment: "limits", label: "Limits", icon: "limit", tag: "administrator", all: limitsView },
  { segment: "definitions", label: "Definitions", icon: "file", tag: "administrator", all: definitionsView },
];
