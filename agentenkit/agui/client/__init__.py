"""Puts an agent that speaks AG-UI behind the engine, in the place of a model."""
