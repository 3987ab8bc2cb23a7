"""Flags, variables, leveret.toml and RabbitMQ's files, and the listeners that they open."""
