"""Every route of RabbitMQ's dispatcher that answers GET."""

from dataclasses import dataclass, field, replace

from ...actions.api import Request
from ...names import PREFIX
from ...script import Action, Dice, Script
from .paths import Values, paths
from .scene import AMQP_PORT, CALLERS, GLOBAL_PARAMETER, MISSING, OWN, login_of

LIST_QUERIES = [
    "columns=name,vhost",
    "sort=name",
    "sort=name&sort_reverse=true",
]
PAGE_QUERIES = [
    "page=1&page_size=2",
    "page=2&page_size=2&sort=name&sort_reverse=true",
    "page=1&name=QU",
    "page=1&name=^[cx]&use_regex=true",
    "page=1&name=nothing",
    "page=99",
    "page=0",
    "page=1&page_size=501",
    "page=one",
]
STATISTICS_QUERIES = [
    "disable_stats=true",
    "disable_stats=true&enable_queue_totals=true",
    "lengths_age=60&lengths_incr=5",
    "msg_rates_age=60&msg_rates_incr=5",
    "data_rates_age=60&data_rates_incr=5",
]


@dataclass(frozen=True)
class Read:
    route: str
    values: Values = field(default_factory=dict)
    queries: list[str] = field(default_factory=list)
    is_about_broker: bool = False

    def script(self, dice: Dice) -> Script:
        def get(path: str, route: str = self.route) -> Request:
            return Request("GET", path, route=route, is_about_broker=self.is_about_broker)

        targets = paths(self.route, self.values)
        actions: list[Action] = [
            replace(get(path), login=caller) for path in targets for caller in CALLERS
        ]
        for query in self.queries:
            request = get(f"{targets[0]}?{query}", f"{self.route}?{query}")
            actions += [
                replace(request, login=login_of(n)) for n in ("management", "administrator")
            ]
        if not self.is_about_broker:
            # The console narrows any list to one vhost like this.
            narrowed = replace(
                get(targets[0], f"{self.route} in x-vhost"), headers={"x-vhost": OWN}
            )
            actions.append(replace(narrowed, login=login_of("administrator")))
        for method in ("HEAD", "OPTIONS", "PATCH"):
            callers = [None, login_of("administrator"), dice.choice(CALLERS)]
            actions += [replace(get(targets[0]), method=method, login=who) for who in callers]
        return Script(actions, has_independent_actions=True, reads_shared_scene=True)


def _about_broker(route: str, **values: list[str]) -> Read:
    variables = {f":{name}": choices for name, choices in values.items()}
    return Read(route, variables, is_about_broker=True)


_COMPONENTS = {":component": ["vhost-limits", "operator_policy", "policy", "missing"]}
_BINDING = {":dtype": ["q"], ":destination": ["classic", "missing"], ":props": ["k", "other"]}
_EXCHANGE_BINDING = _BINDING | {":dtype": ["e"], ":destination": ["amq.fanout"]}
_LEADERLESS = "/health/checks/quorum-queues-without-elected-leaders"
_VHOST_LIST_QUERIES = LIST_QUERIES + PAGE_QUERIES + STATISTICS_QUERIES
_OWN_PAGE = [f"page=1&name={PREFIX}", "sort=name"]

ROUTES = [
    Read("/overview", queries=STATISTICS_QUERIES, is_about_broker=True),
    _about_broker("/cluster-name"),
    _about_broker("/version"),
    _about_broker("/extensions"),
    _about_broker("/nodes"),
    Read("/nodes/:node", queries=["memory=true", "binary=true"], is_about_broker=True),
    _about_broker("/nodes/:node/memory"),
    _about_broker("/nodes/:node/memory/relative"),
    _about_broker("/nodes/:node/memory/ets"),
    _about_broker("/nodes/:node/memory/ets/relative"),
    _about_broker("/nodes/:node/memory/ets/:filter", filter=["management"]),
    _about_broker("/nodes/:node/memory/ets/:filter/relative", filter=["management"]),
    _about_broker("/config/effective"),
    _about_broker("/feature-flags"),
    _about_broker("/deprecated-features"),
    _about_broker("/deprecated-features/used"),
    Read("/auth"),
    _about_broker("/auth/attempts/:node"),
    _about_broker("/auth/attempts/:node/source"),
    Read("/auth/hash_password/:password", {":password": ["secret"]}),
    Read("/whoami"),
    Read("/all-configuration"),
    Read("/definitions"),
    Read("/definitions/:vhost"),
    Read("/parameters"),
    Read("/parameters/:component", _COMPONENTS),
    Read("/parameters/:component/:vhost", _COMPONENTS),
    Read("/parameters/:component/:vhost/:name", _COMPONENTS | {":name": ["limits", "p"]}),
    Read("/global-parameters"),
    Read("/global-parameters/:name", {":name": [GLOBAL_PARAMETER, MISSING]}),
    Read("/policies"),
    Read("/policies/:vhost", queries=LIST_QUERIES),
    Read("/policies/:vhost/:name"),
    Read("/operator-policies"),
    Read("/operator-policies/:vhost"),
    Read("/operator-policies/:vhost/:name"),
    Read("/vhost-limits"),
    Read("/vhost-limits/:vhost"),
    Read("/user-limits"),
    Read("/user-limits/:user"),
    Read("/connections", queries=STATISTICS_QUERIES),
    Read("/connections/:connection", queries=STATISTICS_QUERIES),
    Read("/connections/username/:user"),
    Read("/connections/:connection/channels"),
    Read("/connections/:connection/sessions"),
    Read("/channels", queries=STATISTICS_QUERIES),
    Read("/channels/:channel", queries=STATISTICS_QUERIES),
    Read("/consumers"),
    Read("/consumers/:vhost"),
    Read("/exchanges", queries=STATISTICS_QUERIES),
    Read("/exchanges/:vhost", queries=_VHOST_LIST_QUERIES),
    Read("/exchanges/:vhost/:exchange", queries=STATISTICS_QUERIES),
    Read("/exchanges/:vhost/:exchange/bindings/source"),
    Read("/exchanges/:vhost/:exchange/bindings/destination", {":exchange": ["amq.fanout", "none"]}),
    Read("/queues", queries=STATISTICS_QUERIES),
    Read("/queues/detailed"),
    Read("/queues/:vhost", queries=_VHOST_LIST_QUERIES),
    Read("/queues/:vhost/:queue", queries=[*STATISTICS_QUERIES, "columns=name,message_stats.ack"]),
    Read("/queues/:vhost/:queue/bindings"),
    _about_broker("/queues/quorum/:vhost/:queue/status", queue=["quorum", "classic", "missing"]),
    Read("/bindings"),
    Read("/bindings/:vhost"),
    Read("/bindings/:vhost/e/:source/:dtype/:destination", _BINDING),
    Read("/bindings/:vhost/e/:source/:dtype/:destination", _EXCHANGE_BINDING),
    Read("/bindings/:vhost/e/:source/:dtype/:destination/:props", _BINDING),
    Read("/bindings/:vhost/e/:source/:dtype/:destination/:props", _EXCHANGE_BINDING),
    Read("/vhosts", queries=_OWN_PAGE + STATISTICS_QUERIES),
    Read("/vhosts/:vhost", queries=STATISTICS_QUERIES),
    Read("/vhosts/:vhost/deletion/protection"),
    Read("/vhosts/:vhost/permissions"),
    Read("/vhosts/:vhost/topic-permissions"),
    Read("/vhosts/:vhost/connections", queries=["page=1"]),
    Read("/vhosts/:vhost/channels", queries=["page=1"]),
    Read("/users", queries=_OWN_PAGE),
    Read("/users/without-permissions"),
    Read("/users/:user"),
    Read("/users/:user/permissions"),
    Read("/users/:user/topic-permissions"),
    Read("/permissions"),
    Read("/permissions/:vhost/:user"),
    Read("/topic-permissions"),
    Read("/topic-permissions/:vhost/:user"),
    Read("/topic-permissions/:vhost/:user/:exchange"),
    Read("/aliveness-test/:vhost"),
    Read("/healthchecks/node"),
    Read("/healthchecks/node/:node"),
    Read("/health/checks/alarms"),
    Read("/health/checks/local-alarms"),
    Read("/health/checks/metadata-store/initialized"),
    Read("/health/checks/metadata-store/initialized/with-data"),
    Read(
        "/health/checks/certificate-expiration/:within/:unit",
        {":within": ["1", "soon"], ":unit": ["days", "weeks", "months", "years", "ages"]},
    ),
    _about_broker("/health/checks/port-listener/:port", port=[AMQP_PORT, "1", "none"]),
    _about_broker(
        "/health/checks/protocol-listener/:protocols",
        protocols=["amqp", "amqp091", "http", "AMQP", "amqp,http", "amqps", "mqtt", "amqp,mqtt"],
    ),
    Read("/health/checks/virtual-hosts"),
    Read(f"{_LEADERLESS}/all-vhosts/"),
    Read(f"{_LEADERLESS}/vhost/:vhost/"),
    Read(f"{_LEADERLESS}/all-vhosts/pattern/:pattern", {":pattern": [f"^{PREFIX}"]}),
    Read(f"{_LEADERLESS}/vhost/:vhost/pattern/:pattern", {":pattern": ["^q"]}),
    Read("/health/checks/node-is-quorum-critical"),
    Read("/health/checks/is-in-service"),
    _about_broker("/health/checks/below-node-connection-limit"),
    _about_broker("/health/checks/ready-to-serve-clients"),
    Read("/health/checks/reached-target-cluster-size"),
    Read("/no-such-route"),
]
