"""A run's life: admission, the registry, recovery, status and removal."""
