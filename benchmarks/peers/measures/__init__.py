"""A file for each group of measures that share their runs."""
