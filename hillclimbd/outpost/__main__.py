"""`python -m hillclimbd.outpost LINK LIFELINE STATE PRIVATE`, as the daemon starts it."""

import os

from hillclimbd import lean

with lean.loading():
    from hillclimbd.outpost.main import main

main()
os._exit(0)  # The daemon waits for this, and freeing every object first would gain nothing.
