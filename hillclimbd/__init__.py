"""The daemon and its runner. Nothing here is public: programs use `hillclimb_client`."""

__all__: list[str] = []
