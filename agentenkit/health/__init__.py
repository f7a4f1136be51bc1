"""Whether the site can run agents: a URL for monitors, and the probes of `agentenkit_doctor`."""
