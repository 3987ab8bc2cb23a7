"""Every allowance for a difference that a script of actions can show.

docs/compatibility.md gives the reasons. None may cover a message that Leveret loses and RabbitMQ
keeps, or someone whom Leveret admits and RabbitMQ refuses. Scripts of single AMQP methods have
theirs in `methods/deliberate.py`.
"""

from . import access, fields, queues, requests
from .evidence import Allowance, Evidence

ALLOWANCES = [*fields.ALLOWANCES, *requests.ALLOWANCES, *access.ALLOWANCES, *queues.ALLOWANCES]


def find_allowance(evidence: Evidence) -> Allowance | None:
    return next((allowance for allowance in ALLOWANCES if allowance.applies(evidence)), None)
