"""The socket server: who is calling, what they may do, and the methods."""
