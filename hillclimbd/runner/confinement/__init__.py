"""A run's sandbox rules, and what to tell the user when a step meets them."""
