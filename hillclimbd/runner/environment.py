"""The submitter's environment, as each kind of step gets it."""

import re
import sys
from collections.abc import Mapping

from hillclimbd.model.run import Site

THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"),
    *("POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT"),
)

# Set for some steps only, so a value from the submitter's shell would mislead the others.
_PER_STEP = frozenset(
    f"HILLCLIMB_{name}"
    for name in (
        *("SOLUTION", "RESULT", "SPLIT", "PARAMS", "REPLICATE_SEED", "TRIAL_SEED"),
        *("CANDIDATE", "OPERATOR", "SEARCH"),
    )
)

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|(API|SECRET|ACCESS|PRIVATE)_?KEY)$|PASSW(OR)?D$"
    r"|^(AWS_ACCESS_KEY_ID|KAGGLE_KEY)$",
    re.IGNORECASE,
)
# Not secret in themselves, but they lead to a login.
_LOGIN_NAMES = frozenset({"KAGGLE_USERNAME", "SSH_AUTH_SOCK", "GOOGLE_APPLICATION_CREDENTIALS"})
_PASSWORD_IN_URL = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
# Replacing anything shorter would garble ordinary output.
_SHORTEST_SECRET = 8


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    found = [value for name, value in environment.items() if _SECRET_NAME.search(name)]
    found += _PASSWORD_IN_URL.findall(" ".join(environment.values()))
    return [secret for secret in found if len(secret) >= _SHORTEST_SECRET]


def without_credentials(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if not (_SECRET_NAME.search(name) or name in _LOGIN_NAMES or _PASSWORD_IN_URL.search(value))
    }


def for_steps(environment: Mapping[str, str], site: Site) -> dict[str, str]:
    """Add what agents and verifiers both get, and cap the thread pools."""
    cpus = site.settings.concurrency.solution_cpus
    inherited = {name: value for name, value in environment.items() if name not in _PER_STEP}
    for name in THREAD_VARIABLES:
        own = environment.get(name, "")
        inherited[name] = (
            own if re.fullmatch("[1-9][0-9]{0,5}", own) and int(own) < cpus else str(cpus)
        )
    return inherited | {
        "HILLCLIMB_CPUS": str(cpus),
        "HILLCLIMB_DIR": site.project,
        "HILLCLIMB_PYTHON": site.python,
        "HILLCLIMB_ENGINE_PYTHON": sys.executable,
    }
