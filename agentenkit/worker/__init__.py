"""Celery's part: wake-ups, the sweeper that makes up for lost ones, and the worker inside a web process."""
