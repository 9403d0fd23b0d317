"""`hillclimb study`: running set-ups several times each, and comparing them."""
