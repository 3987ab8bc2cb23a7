"""The management HTTP API and the metrics."""
