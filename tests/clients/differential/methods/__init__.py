"""Scripts of single AMQP methods, whose every reply, delivery, error text and count is compared."""
