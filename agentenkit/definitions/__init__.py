"""What app authors write: agents, networks, tools and the policy."""
