"""The management HTTP API's routes, sessions and definitions."""
