"""Most step handlers, by subject. `runner/service.py` maps every step to its handler."""
