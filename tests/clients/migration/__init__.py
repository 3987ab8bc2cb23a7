"""Moving over from RabbitMQ."""
