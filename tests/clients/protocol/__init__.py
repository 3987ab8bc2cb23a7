"""AMQP 0-9-1 itself: connections, channels, publishing, consuming and transactions."""
