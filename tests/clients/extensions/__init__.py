"""RabbitMQ's extensions to AMQP 0-9-1, as stock clients see them."""
