"""Cheaper ways to read a provider's stream."""
