"""Metrics, figures, health checks and the log."""
