"""A task group per run and per search: slot, agent, lease, verifier, record."""
