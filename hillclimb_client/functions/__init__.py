"""`Client.climb`: making a problem of a Python function, and following its run."""
