"""Candidates, budgets, strategies and prompts. Synchronous and free of I/O."""
