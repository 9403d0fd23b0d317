"""Who gets agent slots, cores and a place among the active runs."""
