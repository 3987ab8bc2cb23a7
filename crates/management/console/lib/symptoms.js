// What a queue's figures say about its health.

/** A backlog younger than this is ordinary buffering. */
const PATIENCE_MS = 5000;
const TREND_MS = 60_000;

/** The columns and the samples that a list of queues must ask for. */
export const SYMPTOM_FIELDS =
  "vhost,name,type,consumers,messages_ready,messages_ready_details,oldest_message_age_ms,message_stats.deliver_get_details";
export const TREND = { lengths_age: TREND_MS / 1000, lengths_incr: 10 };

/** Messages a second over the last minute. The latest rate alone would flicker. @param {Queue} queue */
export function growth({ messages_ready_details: details }) {
  const samples = details?.samples ?? [];
  const [newest, oldest] = [
    samples[0],
    samples.findLast(({ timestamp }) => samples[0].timestamp - timestamp < TREND_MS + 1000),
  ];
  if (!oldest || oldest === newest) return details?.rate ?? 0;
  return ((newest.sample - oldest.sample) * 1000) / (newest.timestamp - oldest.timestamp);
}

/** A stream keeps its messages by design, so it has none. @param {Queue} queue */
export function symptom(queue) {
  if (queue.type === "stream" || !queue.messages_ready) return null;
  if (!queue.consumers) return "unattended";
  if ((queue.oldest_message_age_ms ?? 0) < PATIENCE_MS) return null;
  if (!queue.message_stats?.deliver_get_details?.rate) return "stalled";
  return growth(queue) > 0 ? "growing" : null;
}
