"""A run's state, challenges, budgets and prompts. Synchronous and free of I/O."""
