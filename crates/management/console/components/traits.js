import { badge } from "./parts.js";

/** How a queue or an exchange was declared. @param {Partial<Queue & Exchange>} object */
export const traits = ({ durable, auto_delete, exclusive, internal, policy }) => [
  badge(durable ? "durable" : "transient"),
  auto_delete && badge("auto-delete"),
  exclusive && badge("exclusive"),
  internal && badge("internal"),
  policy && badge(`policy ${policy}`),
];
