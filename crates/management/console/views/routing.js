// Traces a message through an exchange as it is typed. Nothing is published.

import { input, pairs, textarea } from "../components/form.js";
import { icon } from "../components/icon.js";
import { card, muted, notice, prose } from "../components/parts.js";
import { picture } from "../components/picture.js";
import { exchangeSegment, get, path, send } from "../lib/api.js";
import { div, h, patch, span } from "../lib/dom.js";
import { count, plural, reason } from "../lib/format.js";
import { debounced } from "../lib/polling.js";
import { current, remember } from "../lib/router.js";
import { may } from "../lib/session.js";

const MOST_EXCHANGES = 16;
const BINDINGS_INTERVAL_MS = 30_000;

/** Those of the exchange, and of the exchanges that it leads to. @param {Exchange} root */
async function reachableBindings({ vhost, name }) {
  /** @type {Binding[][]} */
  const found = [];
  // The default exchange's bindings are every queue, and would say nothing.
  const sources = new Set(name ? [name] : []);
  for (const source of sources) {
    /** @type {Binding[]} */
    const bindings = await get(path`exchanges/${vhost}/${source}/bindings/source`);
    if (found.push(bindings) === MOST_EXCHANGES) break;
    for (const { destination_type, destination } of bindings)
      if (destination_type === "exchange") sources.add(destination);
  }
  return found.flat();
}

/** @param {Explanation} trace */
function outcome({ refusal, queues, near_misses, near_misses_omitted }) {
  const verdict = refusal
    ? notice("danger", h("strong", {}, "The broker would refuse it. "), prose(refusal))
    : notice(
        queues.length ? "good" : "warning",
        h("strong", {}, queues.length ? `Reaches ${plural(queues.length, "queue")}` : "Reaches no queue"),
      );
  const misses = near_misses.map(({ text }) => h("li", {}, icon("next"), span("", prose(text), ".")));
  const rest = near_misses_omitted > 0 && muted(`${count(near_misses_omitted)} more are further off.`);
  return { verdict, misses: misses.length > 0 && div("misses", h("h3", {}, "Near misses"), h("ul", {}, misses), rest) };
}

/** @param {import("../lib/polling.js").Visit} visit @param {Exchange} exchange */
export function routingSection(visit, exchange) {
  const mayTrace = may("write", exchange);
  const key = input("Routing key", {
    value: current().query.key,
    placeholder: "Type a key to see where it goes",
    class: "expression",
  });
  const [headers, body] = [
    pairs("Headers", {}, ["x-delay", "CC", "BCC"]),
    textarea("Body", "", "For bindings with a filter."),
  ];
  const [verdict, drawing, misses] = [h("div", { role: "status" }), div(""), div("")];
  /** @type {Binding[]} */
  let bindings = [];
  /** @type {Explanation | null} */
  let trace = null;
  const draw = () => patch(drawing, picture(exchange, bindings, trace));

  /** @returns {Promise<Explanation | Error | null>} */
  async function explain() {
    if (!mayTrace) return null;
    try {
      const message = {
        routing_key: key.value(),
        properties: { headers: headers.value() },
        payload: body.value(),
        payload_encoding: "string",
      };
      return await send(
        "POST",
        path`leveret/why/${exchange.vhost}/exchanges/${exchangeSegment(exchange.name)}`,
        message,
      );
    } catch (failure) {
      return new Error(reason(failure));
    }
  }

  const retrace = visit.poll(
    explain,
    (answer) => {
      // With nothing typed, reaching no queue is no news.
      const isBlank = [...fields.querySelectorAll("input"), body.control].every(({ value }) => !value);
      trace = answer instanceof Error || (isBlank && !answer?.queues.length) ? null : answer;
      const words = trace && outcome(trace);
      patch(verdict, answer instanceof Error ? notice("danger", answer.message) : words?.verdict);
      patch(misses, words?.misses);
      draw();
    },
    10_000,
  );
  visit.poll(
    () => reachableBindings(exchange),
    (loaded) => {
      bindings = loaded;
      draw();
    },
    BINDINGS_INTERVAL_MS,
  );

  const more = h(
    "details",
    { open: exchange.type === "headers" },
    h("summary", {}, "Headers and body"),
    div("columns", headers.element, body.element),
  );
  const fields = div("tracer", div("lead", key.element, verdict), more);
  fields.oninput = debounced(() => {
    remember({ key: key.value() });
    retrace();
  }, visit.signal);
  return {
    element: card(
      "Routing",
      [mayTrace && fields, drawing, misses],
      muted(mayTrace ? "Tracing publishes nothing" : "Tracing needs the right to publish here"),
    ),
    draft: () => ({ key: key.value(), headers: headers.value(), body: body.value() }),
  };
}
