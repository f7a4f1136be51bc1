"""Advances one run, step by step. To resume is to read the rows and go on: user code is never replayed."""
