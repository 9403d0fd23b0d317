"""What needs the daemon's own rights: the machine's shape, locks and runners."""
