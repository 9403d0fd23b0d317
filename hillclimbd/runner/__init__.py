"""The per-user process that does all the daemon's work on files and programs."""
