"""The JSON API. `endpoints`, `identity`, `bodies` and `streaming` also carry the AG-UI server."""
