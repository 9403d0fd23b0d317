"""The process beside each Dask worker. It leases cores and runs the replicates sent there."""
