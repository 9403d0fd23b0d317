"""Programs that run inside a problem's runtime, between hillclimbd and the problem's own code."""
