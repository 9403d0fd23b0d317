"""Small helpers over the OS that all the processes use."""
