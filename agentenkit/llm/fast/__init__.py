"""Cheaper ways to read a provider's stream. `FAST_STREAMING = False` turns off everything in this package."""
