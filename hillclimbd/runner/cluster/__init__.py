"""Replicates on a Dask cluster. `dask_plugin` runs in Dask's workers, the rest in the runner."""
