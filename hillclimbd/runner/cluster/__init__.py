"""Replicates on a Dask cluster. `worker` runs in Dask's workers, and the rest in the runner."""
