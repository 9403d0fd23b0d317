"""The daemon's access to the host: topology, accounts, cgroups, systemd and runner processes."""
