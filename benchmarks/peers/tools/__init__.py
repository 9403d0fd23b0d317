"""A driver for each tool."""
