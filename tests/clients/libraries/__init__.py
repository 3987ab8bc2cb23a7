"""Whole applications on stock libraries: the Java client, Celery and pika."""
