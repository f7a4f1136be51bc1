"""Celery integration: wake-ups, the sweeper that replaces lost ones, and the worker inside a web process."""
