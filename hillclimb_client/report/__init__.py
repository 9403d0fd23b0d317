"""The HTML report: `sources` asks the daemon, and `page` lays out a module for each section."""
