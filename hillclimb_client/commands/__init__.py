"""The `hillclimb` command."""
