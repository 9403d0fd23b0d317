"""The submitter's environment, as each kind of step gets it."""

import io
import os
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import dotenv

from hillclimb_client.locations import xdg_folder
from hillclimbd.model.routes import Routes
from hillclimbd.model.run import Site
from hillclimbd.model.steps import Pinned
from hillclimbd.problems import supplied
from hillclimbd.problems.reading import read_text
from hillclimbd.process.lease_variables import lease_variables

SUPPLIED = os.path.dirname(supplied.__file__)

# Set for some steps only, so a value from the submitter's shell would mislead the others.
_PER_STEP = frozenset(
    f"HILLCLIMB_{name}"
    for name in (
        *("SOLUTION", "RESULT", "SPLIT", "PARAMS", "REPLICATE_SEED", "TRIAL_SEED"),
        *("CANDIDATE", "OPERATOR", "SEARCH", "MODEL", "ATTEMPT", "TESTS"),
    )
)

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|(API|SECRET|ACCESS|PRIVATE)_?KEY)$|PASSW(OR)?D$"
    r"|^(AWS_ACCESS_KEY_ID|KAGGLE_KEY)$",
    re.IGNORECASE,
)
DASK_KEYS = tuple(
    f"DASK_DISTRIBUTED__COMM__TLS__{role}__{kind}"
    for role in ("CLIENT", "WORKER", "SCHEDULER")
    for kind in ("KEY", "CERT")
)
# Not secret in themselves, but they lead to a login.
_LOGIN_NAMES = frozenset(
    {"KAGGLE_USERNAME", "SSH_AUTH_SOCK", "GOOGLE_APPLICATION_CREDENTIALS", *DASK_KEYS}
)
_PASSWORD_IN_URL = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
# Replacing anything shorter would garble ordinary output.
_SHORTEST_SECRET = 8
_SHORTEST_KEY = 16


def with_dotenv(environment: Mapping[str, str], project: str) -> dict[str, str]:
    """Fill in what the shell has not set from the project's `.env`, and then from the user's."""
    filled = dict(environment)
    for folder in project, xdg_folder("XDG_CONFIG_HOME", ".config", environment):
        if os.path.isfile(path := Path(folder, ".env")):
            stream = io.StringIO(read_text(path))
            for name, value in dotenv.dotenv_values(stream=stream, interpolate=False).items():
                if value and not filled.get(name) and "\0" not in name + value:
                    filled[name] = value
    return filled


@cache
def _sounds_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def _secret_names(environment: Mapping[str, str], routes: Routes) -> set[str]:
    named = {route.key_variable for mix in routes.values() for route in mix}
    return {name for name in environment if name in named or _sounds_secret(name)}


def secrets_in(environment: Mapping[str, str], routes: Routes) -> list[str]:
    found = [environment[name].strip() for name in _secret_names(environment, routes)]
    found += _PASSWORD_IN_URL.findall(" ".join(environment.values()))
    return [secret for secret in found if len(secret) >= _SHORTEST_SECRET]


def keys_among(secrets: list[str]) -> list[str]:
    """Return those that no program holds by chance, as it may a password such as 12345678."""
    return [secret for secret in secrets if len(secret) >= _SHORTEST_KEY]


def without_credentials(environment: Mapping[str, str], routes: Routes) -> dict[str, str]:
    withheld = _secret_names(environment, routes) | _LOGIN_NAMES
    return {
        name: value
        for name, value in environment.items()
        if not (name in withheld or ("@" in value and _PASSWORD_IN_URL.search(value)))
    }


def for_verifiers(environment: Mapping[str, str], site: Site) -> dict[str, str]:
    """Return the submitter's variables that verifiers, solutions and unit tests get."""
    return without_credentials(environment, site.routes)


def for_pair(environment: Mapping[str, str], seed: int) -> dict[str, str]:
    """Python's random hashing moves a program's speed by several percent, so a pair shares it."""
    return {"PYTHONHASHSEED": environment.get("PYTHONHASHSEED") or str(seed)}


def for_steps(environment: Mapping[str, str], site: Site, on: Pinned) -> dict[str, str]:
    """Add what agents and verifiers both get, and cap the thread pools."""
    cpus = site.settings.concurrency.solution_cpus
    inherited = {name: value for name, value in environment.items() if name not in _PER_STEP}
    inherited |= lease_variables(environment, cpus, on.gpus)
    return inherited | {
        "PYTHONPATH": ":".join(filter(None, (SUPPLIED, environment.get("PYTHONPATH")))),
        "HILLCLIMB_DIR": site.project,
        "HILLCLIMB_PYTHON": site.python,
        "HILLCLIMB_ENGINE_PYTHON": sys.executable,
    }
