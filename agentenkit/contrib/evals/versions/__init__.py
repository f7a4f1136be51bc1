"""Drafts of an agent's instructions and model, and publishing them."""
