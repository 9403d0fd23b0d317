"""The search loop and its parts: call an agent, measure, challenge the leader, record."""
