"""Exchanges and bindings: which queues a message reaches."""
