// The parts of the HTTP API's answers that the console reads, and the globals that it uses.

type Table = Record<string, unknown>;
type Child = Node | string | number | false | null | undefined | Child[];
type Tone = "neutral" | "good" | "warning" | "danger" | "accent";
type Right = "configure" | "write" | "read";
type Query = Record<string, string | number | boolean | null | undefined>;

type Named = { vhost: string; name: string };
/** What holds messages: a queue, or an exchange that delays them. */
type Holder = Named & { kind: "queues" | "exchanges" };
type Paged<T> = { items: T[]; page: number; page_count: number; filtered_count: number; total_count: number };

type Details = { rate: number; samples?: { sample: number; timestamp: number }[] };
type Figures<Name extends string> = { [N in Name]?: number } & { [N in Name as `${N}_details`]?: Details };
type Lengths = Figures<"messages" | "messages_ready" | "messages_unacknowledged">;
type Stats = Figures<"publish" | "deliver_get" | "ack" | "redeliver" | "publish_in" | "publish_out">;

type Grant = { vhost: string; user: string } & Record<Right, string>;
type Login = { name: string | null; tags?: string[]; permissions?: Grant[] };
type User = { name: string; tags: string[] };
type Vhost = Lengths & { name: string; description?: string; default_queue_type?: string; message_stats?: Stats };
type Policy = Named & { pattern: string; "apply-to": string; priority: number; definition: Table };
type Limits = { vhost?: string; user?: string; value: Record<string, number> };

type Overview = {
  cluster_name: string;
  leveret_version?: string;
  alarm: string | null;
  queue_totals?: Lengths;
  message_stats?: Stats;
  object_totals?: Record<string, number>;
};
type BrokerNode = {
  name: string;
  uptime: number;
  mem_used: number;
  mem_limit: number;
  memory?: Record<string, number>;
  disk_free: number;
  disk_free_limit: number;
};
type Queue = Named &
  Lengths & {
    type: string;
    durable: boolean;
    auto_delete: boolean;
    exclusive: boolean;
    arguments: Table;
    policy?: string | null;
    operator_policy?: string | null;
    consumers?: number;
    message_bytes?: number;
    oldest_message_age_ms?: number | null;
    message_stats?: Stats;
    consumer_details?: Consumer[];
  };
type Exchange = Named & {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Table;
  policy?: string | null;
  messages_delayed?: number;
  message_stats?: Stats;
};
type Route = {
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Table;
};
type Binding = Route & { vhost: string; properties_key: string };
type Consumer = {
  consumer_tag: string;
  queue: Named;
  channel_details: { name: string };
  ack_required: boolean;
  prefetch_count: number;
  messages_unacknowledged?: number;
  active: boolean;
};
type Connection = Named &
  Figures<"recv_oct" | "send_oct"> & {
    user: string;
    state: string;
    channels: number;
    ssl: boolean;
    timeout: number;
    connected_at: number;
    client_properties?: Table;
    user_provided_name?: string | null;
  };
type Channel = Named & {
  user: string;
  number: number;
  confirm: boolean;
  transactional: boolean;
  prefetch_count: number;
  consumer_count: number;
  messages_unacknowledged: number;
  connection_details: { name: string };
  message_stats?: Stats;
  consumer_details?: Consumer[];
};

type MessageId = string | number;
type Message = {
  id: MessageId;
  arrived_at: number;
  due: number | null;
  exchange: string;
  routing_key: string;
  properties: Table & { headers?: Table };
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
};
type Browsed = {
  messages: Message[];
  scanned: number;
  next: MessageId | null;
  filter_errors?: number;
  first_filter_error?: string | null;
};
type Repaired = {
  scanned: number;
  done: number;
  by_queue: Record<string, number>;
  skipped: Record<string, number>;
  next: MessageId | null;
  until: unknown;
};
type Diagnosis = {
  hindrances: { code: string; text: string }[];
  settings: { key: string; value: unknown; origin: "argument" | "update" | "policy" | "operator_policy" }[];
};
type Drop = {
  vhost: string;
  time: number;
  count: number;
  reason: string;
  queue: string | null;
  exchange: string | null;
  routing_key: string | null;
};
type Explanation = {
  refusal: string | null;
  exchanges: { name: string; type: string; delay_ms: number | null; alternate: string | null }[];
  bindings: Route[];
  queues: string[];
  near_misses: { cause: string; text: string; exchange: string; binding: Route | null }[];
  near_misses_omitted: number;
};

declare class Dygraph {
  static Plugins: Record<string, unknown>;
  constructor(element: HTMLElement, rows: unknown[][], options: object);
  updateOptions(options: object): void;
  resize(): void;
  destroy(): void;
}
declare var trustedTypes: { createPolicy(name: string, rules: { createHTML(text: string): string }): void } | undefined;

interface Loss {
  vhost: string;
  queue: string;
  messages: number;
  dead_lettered: boolean;
}
