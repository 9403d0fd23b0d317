"""The environment variables that tell a program which cores and GPUs it has."""

import re
from collections.abc import Mapping, Sequence

THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"),
    *("POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT"),
)


def lease_variables(
    environment: Mapping[str, str], cpus: int, gpus: Sequence[str] | None
) -> dict[str, str]:
    """A lower thread cap in `environment` stays. `gpus` is None on a machine that leases none."""
    variables = {"HILLCLIMB_CPUS": str(cpus)}
    for name in THREAD_VARIABLES:
        own = environment.get(name, "")
        variables[name] = (
            own if own and re.fullmatch("[1-9][0-9]{0,5}", own) and int(own) < cpus else str(cpus)
        )
    if gpus is not None:
        # In this order, CUDA numbers the devices as nvidia-smi does.
        variables |= {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return variables
