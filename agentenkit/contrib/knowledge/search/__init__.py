"""Ranks passages by keywords and by meaning."""
