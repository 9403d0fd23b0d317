"""JSON-RPC between the processes."""
