import { exchangeSegment, path, send } from "../lib/api.js";

import { dialog } from "./dialog.js";
import { checkbox, input, pairs, select, sideBySide, textarea } from "./form.js";

const PROPERTIES = [
  "content_type",
  "message_id",
  "correlation_id",
  "reply_to",
  "expiration",
  "priority",
  "type",
  "app_id",
];
const NUMERIC = ["priority", "timestamp", "delivery_mode"];

/** @typedef {{key?: string, headers?: Table, body?: string}} Draft */

/** @param {Named} exchange @param {Draft} draft @param {() => void} after */
export function publish({ vhost, name }, draft, after) {
  const key = input("Routing key", { value: draft.key });
  const encoding = select("Body is", [
    ["string", "Text"],
    ["base64", "Base64"],
  ]);
  const body = textarea("Body", draft.body);
  const headers = pairs("Headers", draft.headers, ["x-delay", "CC", "BCC"]);
  const properties = pairs("Properties", {}, PROPERTIES);
  const persistent = checkbox("Persistent", true, "Survives a restart on a durable queue");
  dialog({
    title: name ? `Publish to ${name}` : "Publish through the default exchange",
    action: "Publish",
    body: [sideBySide(key, encoding), body.element, headers.element, properties.element, persistent.element],
    async submit() {
      const typed = Object.entries(properties.value()).map(([field, value]) => [
        field,
        NUMERIC.includes(field) ? value : String(value),
      ]);
      const { routed } = await send("POST", path`exchanges/${vhost}/${exchangeSegment(name)}/publish`, {
        routing_key: key.value(),
        properties: {
          delivery_mode: persistent.value() ? 2 : 1,
          ...Object.fromEntries(typed),
          headers: headers.value(),
        },
        payload: body.value(),
        payload_encoding: encoding.value(),
      });
      if (!routed)
        throw new Error("The message was published, but no queue took it. Trace its key under Routing to see why.");
      return "Message published";
    },
    after,
  });
}
