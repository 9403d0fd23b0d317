"""One file for each step that the daemon can ask a runner for."""
