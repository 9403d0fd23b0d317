"""What the client and hillclimbd share. hillclimbd imports nothing else of the client."""
