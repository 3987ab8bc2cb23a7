"""Queue types, their arguments and policies: what becomes of a message in a queue."""
