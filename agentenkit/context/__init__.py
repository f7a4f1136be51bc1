"""Helpers that the engine and the actions share for calling user code."""
