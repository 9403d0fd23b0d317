"""hillclimbd alone, at sizes beyond the everyday."""
