"""The daemon's answers as text for people."""
