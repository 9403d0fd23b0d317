"""`python -m hillclimbd.runner LINK LIFELINE STATE PRIVATE`, as the daemon starts it."""

import os

from hillclimbd.system import fast_startup

with fast_startup.loading():
    from hillclimbd.runner.main import main

main()
os._exit(0)  # The daemon waits for this, and freeing every object first would gain nothing.
