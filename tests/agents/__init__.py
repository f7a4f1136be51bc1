"""Agents for the test site. Every module here is imported at start-up, in pytest and in live sites."""
