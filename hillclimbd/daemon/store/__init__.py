"""The SQLite journals and their migrations."""
