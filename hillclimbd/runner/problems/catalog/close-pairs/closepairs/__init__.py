from closepairs.search import close_pairs

__all__ = ["close_pairs"]
