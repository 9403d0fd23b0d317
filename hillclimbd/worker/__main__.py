"""`python -m hillclimbd.outpost LINK CLAIM PRIVATE PUBLIC [KEY ...]`, as a worker starts it."""

from hillclimbd import lean

with lean.loading():
    from hillclimbd.outpost.main import main

main()
