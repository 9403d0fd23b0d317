"""A search's state and decisions, as pure functions of its events: no I/O and no tasks."""
