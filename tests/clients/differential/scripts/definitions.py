"""Imports definitions files, each over what the last one left, and looks at what they did."""

import json
from dataclasses import dataclass

from ..actions.access import Attempt, Call
from ..actions.api import Request
from ..actions.messages import Count, Declare, Publish
from ..broker import Login
from ..script import Action, Dice, Script, Table
from ..side import VHOST
from .definition_files import EXCHANGES, GLOBAL_PARAMETER, QUEUES, USER, definitions_file
from .policies import policy_lists
from .users import logins

BYTE_ORDER_MARK = "a byte-order mark"
FORM = "a form"
BOUNDARY = "boundary"
LEFTOVERS = [
    f"/vhosts/{VHOST}/deletion/protection",
    f"/vhosts/{VHOST}",
    f"/users/{USER}",
    f"/global-parameters/{GLOBAL_PARAMETER}",
]


@dataclass(frozen=True)
class Import(Request):
    def text(self) -> str:
        text = json.dumps(self.body, ensure_ascii=False)
        if self.oddity == BYTE_ORDER_MARK:
            return "\ufeff" + text
        if self.oddity == FORM:
            part = 'Content-Disposition: form-data; name="file"; filename="definitions.json"'
            return f"--{BOUNDARY}\r\n{part}\r\n\r\n{text}\r\n--{BOUNDARY}--\r\n"
        return text

    def ends_script(self, answer: Table) -> bool:
        """A refused import leaves some of the file applied on RabbitMQ, and none on Leveret."""
        return bool(answer["status"] >= 400)


def generate(seed: int) -> Script:
    dice = Dice(seed)
    actions: list[Action] = []
    for number in range(2):
        is_whole = dice.chance(0.65)
        if number == 0 and not is_whole:
            queue_type = dice.choice(["classic", "quorum"])
            actions.append(Request("PUT", f"/vhosts/{VHOST}", {"default_queue_type": queue_type}))
        file, oddity = definitions_file(dice, is_whole)
        path = "/definitions" if is_whole else f"/definitions/{VHOST}"
        actions.append(_upload(dice, path, file, oddity))
        actions += [Request("GET", "/definitions"), Request("GET", f"/definitions/{VHOST}")]
        actions += policy_lists()
        actions += _behaviour(dice, file)
    return Script(actions, LEFTOVERS)


def _upload(dice: Dice, path: str, file: Table, oddity: str) -> Action:
    if oddity or dice.chance(0.8):
        return Import("POST", path, file, oddity=oddity)
    if dice.chance(0.5):
        return Import("POST", path, file, oddity=BYTE_ORDER_MARK)
    headers = {"content-type": f"multipart/form-data; boundary={BOUNDARY}"}
    return Import("POST", path, file, headers=headers, oddity=FORM)


def _behaviour(dice: Dice, file: Table) -> list[Action]:
    actions: list[Action] = []
    # The application declares what the file has made.
    for queue in file["queues"]:
        arguments = queue.get("arguments") or {}
        if queue["name"] in QUEUES and all(
            type(value) in (int, str) for value in arguments.values()
        ):
            fields = {"queue": queue["name"], "durable": True, "arguments": arguments}
            actions.append(Declare(Call("Queue.Declare", fields)))
    for exchange in EXCHANGES:
        actions += [Publish(exchange, "k", f"m{number}") for number in range(3)]
    actions.append(Count(QUEUES))
    if "users" in file:
        actions += logins(dice, USER)
        user = Login(USER, "one", VHOST)
        actions.append(Attempt(user, Call("Queue.Purge", {"queue": "q2"})))
        publish = {"exchange": "amq.topic", "routing_key": "k"}
        actions.append(Attempt(user, Call("Basic.Publish", publish)))
    return actions
