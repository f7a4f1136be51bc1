"""The JSON API. The AG-UI server also uses `decorators`, `authentication`, `parsers` and `sse`."""
