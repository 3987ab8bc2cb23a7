// The keys that the broker acts on, for suggesting. Any other can be typed.

export const POLICY_KEYS = [
  "message-ttl",
  "expires",
  "max-length",
  "max-length-bytes",
  "overflow",
  "dead-letter-exchange",
  "dead-letter-routing-key",
  "dead-letter-strategy",
  "consumer-timeout",
  "delivery-limit",
  "delayed-retry-type",
  "delayed-retry-min",
  "delayed-retry-max",
  "group-header",
  "dedup-window",
  "dedup-header",
  "max-age",
];

export const QUEUE_ARGUMENTS = [...POLICY_KEYS, "max-priority", "single-active-consumer"].map((key) => `x-${key}`);

export const QUEUE_TYPES = ["classic", "quorum", "stream"];
