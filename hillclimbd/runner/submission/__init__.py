"""Settings layers, suites, and the checks that run before anything is spent."""
