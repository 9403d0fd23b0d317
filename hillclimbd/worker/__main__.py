"""`python -m hillclimbd.worker LINK CLAIM PRIVATE PUBLIC [KEY ...]`, as a worker starts it."""

from hillclimbd.system import fast_startup

with fast_startup.loading():
    from hillclimbd.worker.main import main

main()
