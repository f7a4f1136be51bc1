"""Serves our agents over AG-UI. The stored thread is the truth, whatever history a client sends."""
