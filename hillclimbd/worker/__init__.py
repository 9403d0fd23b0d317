"""A process beside each Dask worker: ledger and runner in one, for the replicates sent there."""
