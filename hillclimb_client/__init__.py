"""The client of hillclimbd. The `hillclimb` command is the public face of this package."""

__all__: list[str] = []
