"""A search's tree of candidates and their trials, built from its events. Strategies read it."""
