"""Finding and loading problems, and reading their verifiers' results."""
