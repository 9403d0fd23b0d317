"""A run's files: its folder, the snapshot, the candidate store and runtimes."""
