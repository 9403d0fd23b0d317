"""What hillclimbd supplies to solutions, in any runtime."""
