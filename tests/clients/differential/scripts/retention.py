"""What a stream keeps, when its arguments, a policy and an operator policy disagree.

Retention drops whole segments. Each message here is larger than the small segment size, so that it
has a segment of its own, and a limit is either met by a few messages or by far more than there are.
"""

from ..actions.api import Request
from ..actions.messages import Pause, Publish, ReadStream
from ..script import Action, Dice, Script, Table
from ..side import VHOST
from .policies import declare_queue, policy_lists
from .policy_values import HOUR_MS, Values

MESSAGE_BYTES = 70_000
SMALL_SEGMENT_BYTES = 65_536
SHORT_AGE = "1s"
AGEING_SECONDS = 1.3
# Leveret drops only segments that a checkpoint has written, which takes up to five seconds.
CHECKPOINT_SECONDS = 6
SIZE: Values = {"max-length-bytes": [250_000, 10**9]}
AGE: Values = {"max-age": [SHORT_AGE, "30D"]}
SEGMENT: Values = {"stream-max-segment-size-bytes": [SMALL_SEGMENT_BYTES, 500_000_000]}
# With any of these, a policy does not apply to a stream.
NOT_FOR_STREAMS: Values = {"message-ttl": [HOUR_MS], "max-length": [2], "delivery-limit": [3]}


def generate(seed: int) -> Script:
    dice = Dice(seed)
    has_ages = dice.chance(0.4)
    retention = SIZE | AGE if has_ages else SIZE
    arguments = {f"x-{key}": value for key, value in dice.table(retention, 0, 2).items()}
    if dice.chance(0.8):
        arguments["x-stream-max-segment-size-bytes"] = SMALL_SEGMENT_BYTES
    # Which of two equals RabbitMQ takes is a matter of chance.
    priorities = dice.sample(range(3), 3)

    actions: list[Action] = [Request("PUT", f"/vhosts/{VHOST}", {})]
    for _ in range(dice.randint(0, 2)):
        actions.append(_policy(dice, retention | SEGMENT, priorities.pop()))
    actions.append(declare_queue("log", arguments | {"x-queue-type": "stream"}))
    may_have_aged = SHORT_AGE in str(actions)
    actions += _publish("early", 6)
    # Lifting a limit races with what that limit has begun to drop.
    if dice.chance(0.5) and not may_have_aged:
        actions += [Pause(AGEING_SECONDS), _policy(dice, retention, priorities.pop())]
    if has_ages:
        actions.append(Pause(AGEING_SECONDS))
    # RabbitMQ applies retention when a segment is full.
    actions += [*_publish("late", 2), Publish("", "log", "late end"), Pause(CHECKPOINT_SECONDS)]
    actions += [Publish("", "log", "late again"), ReadStream("log", until="late"), *policy_lists()]
    return Script(actions, [f"/vhosts/{VHOST}"])


def _publish(name: str, count: int) -> list[Action]:
    return [Publish("", "log", f"{name} {number}", MESSAGE_BYTES) for number in range(count)]


def _policy(dice: Dice, keys: Values, priority: int) -> Action:
    is_operator = dice.chance(0.25)
    definition: Table = dice.table(SIZE if is_operator else keys, 1, 2)
    if dice.chance(0.25):
        definition |= dice.table(NOT_FOR_STREAMS, 1, 1)
    body = {
        "pattern": "^log$",
        "definition": definition,
        "apply-to": dice.choice(["all", "queues", "streams", "streams", "classic_queues"]),
        "priority": priority,
    }
    kind = "operator-policies" if is_operator else "policies"
    return Request("PUT", f"/{kind}/{VHOST}/{dice.choice('ab')}", body)
