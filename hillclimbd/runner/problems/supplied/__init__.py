"""The folder that goes first on the PYTHONPATH of every step."""
