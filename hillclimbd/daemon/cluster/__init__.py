"""Placing replicates on a Dask cluster."""
