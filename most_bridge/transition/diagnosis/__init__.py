"""Whether one lag is enough."""
