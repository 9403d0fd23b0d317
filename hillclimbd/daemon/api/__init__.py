"""The socket server: authentication, authorization and the RPC methods."""
