"""The release and the protocol version."""

RELEASE = "0.1.0"

# Changes only when an older peer could misread a message. New methods and keys leave it alone.
PROTOCOL = 1
