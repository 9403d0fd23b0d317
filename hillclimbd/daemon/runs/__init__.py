"""A run's lifecycle: admission, the registry, recovery, status and removal."""
