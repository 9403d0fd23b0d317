"""A user's own strategy and prompt templates: checking, keeping and running them."""
