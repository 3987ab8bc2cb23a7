"""What permission patterns match, and which rights each operation needs."""

from ..actions.access import Attempt, Call, Probe
from ..actions.api import Request
from ..actions.messages import Count, Declare, Publish
from ..broker import Login
from ..names import PREFIX
from ..script import Action, Dice, Script, Table
from ..side import VHOST
from .passwords import hashed
from .patterns import NAMES, pattern
from .policies import declare_queue
from .users import rights

PATTERN_ROUNDS = 3
NAMES_PER_PROBE = 14
OPERATIONS = 12
PASSWORD = "secret"
# A name must stand for itself where a topic permission has `{username}`.
USERS = [f"{PREFIX}user", f"{PREFIX}u.er", f"{PREFIX}u+(r", f"{PREFIX}a-z", f"{PREFIX}é"]
OBJECTS = ["q", "new", "x", "y", r"amq\.default", r"amq\.gen.*"]
TOPIC_PATTERNS = [r"^{username}\.", "^{vhost}$", "^{other}", "^allowed", ""]


def generate(seed: int) -> Script:
    return _Generator(Dice(seed)).script()


class _Generator:
    def __init__(self, dice: Dice) -> None:
        self.dice = dice
        self.login = Login(dice.choice(USERS), PASSWORD, VHOST)
        self.actions: list[Action] = []

    def script(self) -> Script:
        user = f"/users/{self.login.user}"
        self.actions += [
            Request("PUT", f"/vhosts/{VHOST}", {}),
            Request("PUT", user, hashed(PASSWORD) | {"tags": "management"}),
            declare_queue("q", {}),
            *(Declare(Call("Exchange.Declare", {"exchange": x, "type": "topic"})) for x in "xy"),
        ]
        parts = [self.try_operations, self.try_patterns, self.try_topic_patterns]
        self.dice.choice(parts)()
        return Script(self.actions, [f"/vhosts/{VHOST}", user])

    def grant(self, patterns: Table) -> None:
        self.actions.append(Request("PUT", f"/permissions/{VHOST}/{self.login.user}", patterns))

    def grant_topics(self, write: str, read: str) -> None:
        body = {"exchange": "x", "write": write, "read": read}
        self.actions.append(Request("PUT", f"/topic-permissions/{VHOST}/{self.login.user}", body))

    def try_patterns(self) -> None:
        self.grant(rights("^$"))
        for _ in range(PATTERN_ROUNDS):
            self.grant({right: pattern(self.dice) for right in ("configure", "write", "read")})
            self.probe("configure", "Exchange.Delete", "exchange", {})
            self.probe("write", "Basic.Publish", "exchange", {"routing_key": ""})
            self.probe("read", "Basic.Get", "queue", {})

    def try_topic_patterns(self) -> None:
        self.grant(rights(".*"))
        user = self.login.user
        own_keys = [f"{user}.a", f"{PREFIX}user.a", f"{PREFIX}uer.a", VHOST, "", "{other}"]
        for _ in range(PATTERN_ROUNDS):
            # The prefix differs between the brokers, so only fixed patterns may meet it.
            has_variables = self.dice.chance(0.5)
            choices = TOPIC_PATTERNS if has_variables else [pattern(self.dice) for _ in range(2)]
            self.grant_topics(*self.dice.sample(choices, 2))
            keys = own_keys if has_variables else ["", "#"]
            self.probe("topic write", "Basic.Publish", "routing_key", {"exchange": "x"}, keys)
            binding = {"exchange": "x", "queue": "q"}
            self.probe("topic read", "Queue.Unbind", "routing_key", binding, keys)

    def probe(
        self, subject: str, method: str, field: str, others: Table, extra: list[str] | None = None
    ) -> None:
        names = self.dice.sample(NAMES, NAMES_PER_PROBE) + (extra or [])
        calls = {name: Call(method, others | {field: name}) for name in names}
        self.actions.append(Probe(self.login, subject, calls))

    def try_operations(self) -> None:
        for number in range(OPERATIONS):
            if number % 4 == 0:
                self.grant({right: self.some_objects() for right in ("configure", "write", "read")})
                self.grant_topics(*(self.dice.choice(["^allowed", ".*"]) for _ in range(2)))
                self.actions += [declare_queue("q", {}), Publish("", "q", "kept")]
            if self.dice.chance(0.6):
                self.actions.append(Attempt(self.login, self.any_call()))
            else:
                self.actions.append(self.any_request())
            self.actions.append(Count(("q", "new")))
        self.actions.append(Request("GET", f"/exchanges/{VHOST}/x/bindings/source"))

    def some_objects(self) -> str:
        return "^(" + "|".join(name for name in OBJECTS if self.dice.chance(0.6)) + ")$"

    def any_key(self) -> str:
        return self.dice.choice(["allowed", "forbidden"])

    def any_queue_arguments(self) -> Table:
        exchange = {"x-dead-letter-exchange": self.dice.choice(["x", ""])}
        key = {"x-dead-letter-routing-key": self.any_key()}
        return self.dice.choice([{}, exchange, exchange | key])

    def any_call(self) -> Call:
        queue = self.dice.choice(["q", "new"])
        binding = {"exchange": "x", "queue": "q", "routing_key": self.any_key()}
        link = {"source": "x", "destination": "y", "routing_key": self.any_key()}
        publish = {"exchange": "x", "routing_key": "allowed"}
        alternate = self.dice.choice([{}, {"alternate-exchange": "y"}])
        declare = {"queue": queue, "durable": True, "arguments": self.any_queue_arguments()}
        return self.dice.choice(
            [
                Call("Queue.Declare", declare),
                Call("Queue.Declare", {"queue": queue, "passive": True}),
                Call("Queue.Declare", {"queue": "", "exclusive": True}),
                Call("Queue.Delete", {"queue": queue}),
                Call("Queue.Purge", {"queue": queue}),
                Call(self.dice.choice(["Queue.Bind", "Queue.Unbind"]), binding),
                Call(self.dice.choice(["Exchange.Bind", "Exchange.Unbind"]), link),
                Call("Exchange.Declare", {"exchange": "new", "arguments": alternate}),
                Call("Exchange.Declare", {"exchange": "x", "passive": True}),
                Call("Exchange.Delete", {"exchange": "new"}),
                Call("Basic.Get", {"queue": queue, "no_ack": True}),
                Call("Basic.Consume", {"queue": "new"}),
                Call("Basic.Publish", {"exchange": "", "routing_key": "q"}),
                Call("Basic.Publish", publish | {"routing_key": self.any_key()}),
                Call("Basic.Publish", publish, {"headers": {"CC": [self.any_key()]}}),
                Call("Basic.Publish", publish, {"headers": {"BCC": [self.any_key()]}}),
                Call("Basic.Publish", publish, {"user_id": "somebody-else"}),
            ]
        )

    def any_request(self) -> Request:
        message: Table = {
            "payload": "",
            "payload_encoding": "string",
            "routing_key": self.any_key(),
        }
        copies = {"headers": {self.dice.choice(["CC", "BCC"]): [self.any_key()]}}
        message["properties"] = self.dice.choice([{"priority": 1}, copies])
        ackmode = self.dice.choice(["ack_requeue_true", "ack_requeue_false"])
        queue = {"durable": True, "arguments": self.any_queue_arguments()}
        exchange = {"type": "direct", "arguments": {"alternate-exchange": "y"}}
        choices: list[tuple[str, str, Table | None]] = [
            ("PUT", "/queues/:vhost/new", queue),
            ("DELETE", "/queues/:vhost/q", None),
            ("DELETE", "/queues/:vhost/q/contents", None),
            ("POST", "/queues/:vhost/q/get", {"count": 1, "ackmode": ackmode, "encoding": "auto"}),
            ("PUT", "/exchanges/:vhost/new", exchange),
            ("DELETE", "/exchanges/:vhost/new", None),
            ("POST", "/exchanges/:vhost/x/publish", message),
            ("POST", "/bindings/:vhost/e/x/q/q", {"routing_key": self.any_key()}),
            ("POST", "/bindings/:vhost/e/x/e/y", {"routing_key": self.any_key()}),
            ("DELETE", f"/bindings/:vhost/e/x/q/q/{self.any_key()}", None),
            ("GET", "/queues/:vhost/q?columns=name", None),
            ("GET", "/exchanges/:vhost/x?columns=name", None),
        ]
        method, route, body = self.dice.choice(choices)
        return Request(method, route.replace(":vhost", VHOST), body, self.login, route=route)
