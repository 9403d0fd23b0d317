"""The daemon: it decides and records, and opens no path that a user named."""
