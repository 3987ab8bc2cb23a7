"""Plays seeded random scripts against two brokers and compares what their users see.

    python -m differential RABBITMQ_URL LEVERET_URL --scripts 2000

Run it from tests/clients. A run mixes the kinds of script in `kinds.py`, and
`--kind K --seed S --scripts 1` repeats one. The exit status is 1 if the brokers differ. To check
the tester itself, give it the same RabbitMQ twice.

`methods/` is a tester of its own, for scripts of single AMQP methods. Every other kind is generated
in `scripts/` as a list of `actions/`, which `lockstep.py` plays and `deliberate/` may excuse.
"""
