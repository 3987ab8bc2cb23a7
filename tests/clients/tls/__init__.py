"""TLS: the broker's certificates and those of its clients."""
