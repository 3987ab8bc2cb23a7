"""Where Leveret asks for more rights than RabbitMQ, or reads a user's fields in another way."""

from .evidence import Allowance

ALLOWANCES: list[Allowance] = []
