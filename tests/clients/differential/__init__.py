"""Plays seeded random scripts against two brokers and compares what the client sees.

    python -m differential RABBITMQ_URL LEVERET_URL --scripts 2000 --seed 1

Run it from tests/clients. Script N of a run has the seed `--seed` + N, so `--seed S --scripts 1`
repeats one. The exit status is 1 if the brokers differ. To check the tester itself, give it the
same RabbitMQ twice.
"""
