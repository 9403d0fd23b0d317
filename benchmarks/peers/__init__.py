"""hillclimbd beside hillclimb 0.8.2 and OpenEvolve, on the same work."""
