"""Policies and operator policies that come and go over queues which hold messages.

Dead letters and unroutable messages end in queues named `sink-…`, which no policy limits.

Among policies of equal priority, RabbitMQ takes the first in a hash table, which differs from one
vhost to the next. So a policy ties only with its twin, which differs in nothing but its name.
"""

from ..actions.access import Call
from ..actions.api import Request
from ..actions.messages import Count, Declare, Pause, Publish, ReadStream, Reconnect, Take
from ..deliberate.queues import TWIN, adapt_definition
from ..script import Action, Dice, Script, Table
from ..side import VHOST
from . import policy_values as values

RANDOM_STEPS = 9
# RabbitMQ's default delivery limit is 20, and Leveret has none without a dead-letter exchange.
MOST_REQUEUES = 16
SINKS = ("sink-a", "sink-b", "sink-dead")
FENCE = "sink-fence"
QUEUE_NAMES = ["orders", "orders.eu", "Orders", "jobs", "café"]
PATTERNS = [*[".*", "", "^[^s]"] * 3, "^orders", "^orders$", "(?i)^o", r"^\w+$", r"\.", "^.{4}$"]
POLICY_NAMES = ["a", "b", "B", "ab", "z"]
POLICY_COLUMNS = "name,policy,operator_policy,effective_policy_definition"


def generate(seed: int) -> Script:
    return _Generator(Dice(seed)).script()


def policy_lists() -> list[Action]:
    """Which policy each queue and exchange has. Without statistics, the answer is up to date."""
    return [
        Request("GET", f"/queues/{VHOST}?disable_stats=true&columns={POLICY_COLUMNS}"),
        Request("GET", f"/exchanges/{VHOST}?disable_stats=true&columns=name,policy"),
    ]


def declare_queue(name: str, arguments: Table) -> Action:
    return Declare(Call("Queue.Declare", {"queue": name, "durable": True, "arguments": arguments}))


class _Generator:
    def __init__(self, dice: Dice) -> None:
        self.dice = dice
        self.actions: list[Action] = [Request("PUT", f"/vhosts/{VHOST}", {})]
        names = dice.some(QUEUE_NAMES, 1, 3)
        kinds = ["classic", "classic", "quorum", "quorum", "stream"]
        self.types = {name: dice.choice(kinds) for name in names}
        self.queues = [name for name in names if self.types[name] != "stream"]
        self.settings = {name: self.any_settings(self.types[name]) for name in names}
        self.policies: list[str] = []
        self.priorities = dice.sample(range(-3, 12), 15)
        self.published = 0
        self.requeues = 0

    def script(self) -> Script:
        self.add_sinks()
        self.add_exchange()
        for _ in range(self.dice.randint(0, 2)):
            self.put_policy()
        for name, queue_type in self.types.items():
            arguments = {f"x-{key}": value for key, value in self.settings[name].items()}
            self.actions.append(declare_queue(name, arguments | {"x-queue-type": queue_type}))
        self.actions += policy_lists()
        if self.dice.chance(0.6):
            self.contradict_arguments()
        self.publish()

        weights = {
            self.put_policy: 10,
            self.delete_policy: 2,
            self.publish: 7,
            self.publish_unroutable: 1,
            self.reject: 3,
            self.requeue: 3,
        }
        for step in self.dice.choices(list(weights), list(weights.values()), k=RANDOM_STEPS):
            step()

        self.actions += [Take(name, 99, "ack") for name in [*self.queues, *SINKS]]
        for name in sorted(self.types.keys() - self.queues):
            self.actions += [Publish("", name, "end"), ReadStream(name, until="end")]
        if self.dice.chance(0.1):
            self.expire_queues()
        if self.dice.chance(0.3):
            self.put_odd_policy()
        return Script(self.actions, [f"/vhosts/{VHOST}"])

    def any_settings(self, queue_type: str) -> Table:
        """A queue's arguments, without their `x-`."""
        settings = self.dice.table(values.ARGUMENTS[queue_type], 0, 3)
        if "overflow" in settings:
            settings.setdefault("max-length", 2)
        return adapt_definition(settings, None, queue_type == "quorum")

    def declare(self, method: str, **fields: object) -> None:
        self.actions.append(Declare(Call(method, fields)))

    def add_sinks(self) -> None:
        shield = {"pattern": "^sink-", "definition": {"max-length": 1000}, "priority": 100}
        for kind in ("policies", "operator-policies"):
            self.actions.append(Request("PUT", f"/{kind}/{VHOST}/sinks", shield))
        self.actions += [declare_queue(name, {}) for name in SINKS]
        if self.fence:
            self.actions.append(declare_queue(FENCE, {"x-queue-type": "quorum"}))
        for name in ("sink-a", "sink-b"):
            self.declare("Exchange.Declare", exchange=name, type="topic")
            self.declare("Queue.Bind", exchange=name, queue=name, routing_key="#")
        # This shows which routing key a dead letter got.
        self.declare("Queue.Bind", exchange="sink-a", queue="sink-dead", routing_key="dead")

    def add_exchange(self) -> None:
        arguments = {"alternate-exchange": "sink-b"} if self.dice.chance(0.3) else {}
        self.declare("Exchange.Declare", exchange="orders", type="direct", arguments=arguments)

    @property
    def fence(self) -> str | None:
        return FENCE if "quorum" in self.types.values() else None

    def count(self) -> None:
        self.actions.append(Count((*self.queues, *SINKS), fence=self.fence))

    def take_up_policies(self) -> None:
        self.count()
        if self.fence:
            # A channel that a full quorum queue has refused stays refused under the next policy.
            self.actions.append(Reconnect())

    def put_policy(self) -> None:
        is_operator = self.dice.chance(0.3)
        allowed = values.OPERATOR_KEYS if is_operator else values.POLICY_KEYS
        telling = {key: choices for key, choices in values.TELLING_KEYS.items() if key in allowed}
        definition = self.dice.table(telling, 0, 3)
        if not definition or self.dice.chance(0.4):
            definition |= self.dice.table(allowed, 1, 2)
        body: Table = {"pattern": self.dice.choice(PATTERNS)}
        if self.dice.chance(0.85):
            body["apply-to"] = self.dice.choice([*values.APPLY_TO, "all", "queues", "queues"])
        self.add_policy(is_operator, body, definition)

    def contradict_arguments(self) -> None:
        """Gives each of a queue's arguments another value in a policy, and then fills the queue."""
        queue = self.dice.choice(list(self.types))
        is_operator = self.dice.chance(0.3)
        allowed = values.OPERATOR_KEYS if is_operator else values.POLICY_KEYS
        definition = {
            key: self.dice.choice([other for other in allowed[key] if other != value])
            for key, value in self.settings[queue].items()
            if key in allowed
        }
        if definition:
            self.add_policy(is_operator, {"pattern": "", "apply-to": "queues"}, definition)
            self.publish(queue)

    def add_policy(self, is_operator: bool, body: Table, definition: Table) -> None:
        body["definition"] = adapt_definition(definition, body.get("apply-to"), bool(self.fence))
        if priority := self.priorities.pop():
            body["priority"] = priority
        kind = "operator-policies" if is_operator else "policies"
        path = f"/{kind}/{VHOST}/{self.dice.choice(POLICY_NAMES)}"
        for each in [path, path + TWIN] if self.dice.chance(0.15) else [path]:
            self.policies.append(each)
            self.actions += [Request("PUT", each, body), *policy_lists()]
        self.take_up_policies()

    def delete_policy(self) -> None:
        if self.policies:
            path = self.dice.choice(self.policies)
            self.policies = [other for other in self.policies if other != path]
            self.actions += [Request("DELETE", path), *policy_lists()]
            self.take_up_policies()

    def put_odd_policy(self) -> None:
        """Comes last, and matches nothing, so that only the checks of a value are compared."""
        for _ in range(4):
            key = self.dice.choice([*values.POLICY_KEYS, *values.UNKNOWN_KEYS])
            usual = (values.POLICY_KEYS | values.UNKNOWN_KEYS)[key]
            value = self.dice.choice(values.ODD_VALUES if self.dice.chance(0.7) else usual)
            kind = self.dice.choice(["policies", "policies", "operator-policies"])
            body = {"pattern": "^nothing$", "definition": {key: value}}
            path = f"/{kind}/{VHOST}/odd"
            self.actions.append(Request("PUT", path, body, oddity=f"{key}={value!r}"))
            self.actions.append(Request("GET", path))

    def publish(self, queue: str | None = None) -> None:
        queue = queue or self.dice.choice(list(self.types))
        for _ in range(self.dice.randint(2, 5)):
            self.published += 1
            self.actions.append(Publish("", queue, f"m{self.published}"))
            self.count()

    def publish_unroutable(self) -> None:
        self.published += 1
        exchange = self.dice.choice(["orders", "orders", "amq.direct", ""])
        self.actions.append(Publish(exchange, "nowhere", f"m{self.published}"))
        self.count()

    def reject(self) -> None:
        if self.queues:
            self.actions.append(Take(self.dice.choice(self.queues), 1, "reject"))
            self.count()

    def requeue(self) -> None:
        """Returns all of a queue's messages at once, so that their order stays."""
        if not self.queues:
            return
        queue = self.dice.choice(self.queues)
        for _ in range(min(self.dice.randint(1, 4), MOST_REQUEUES - self.requeues)):
            self.requeues += 1
            self.actions.append(Take(queue, 99, "requeue"))
            self.count()

    def expire_queues(self) -> None:
        """RabbitMQ's quorum queues look at their expiry only every five seconds, and stay out."""
        if self.fence:
            return
        kind = self.dice.choice(["policies", "operator-policies"])
        definition = {"expires": 50} | self.dice.table(values.OPERATOR_KEYS, 0, 1)
        body = {"pattern": "^[^s]", "definition": definition, "priority": self.priorities.pop()}
        self.actions += [Request("PUT", f"/{kind}/{VHOST}/expiry", body), Pause(0.3)]
        self.actions += policy_lists()
