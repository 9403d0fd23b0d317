"""Which environment variables each kind of step gets."""
