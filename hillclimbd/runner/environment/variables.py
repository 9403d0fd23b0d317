"""The submitter's environment, as each kind of step gets it."""

import io
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import dotenv

from hillclimb_client.protocol.locations import xdg_folder
from hillclimbd.model.routes import Routes
from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import Pinned
from hillclimbd.runner.environment.credentials import is_credential, secret_parts
from hillclimbd.runner.environment.installed_files import supplied_folder
from hillclimbd.runner.environment.standard_variables import is_proxy, is_standard
from hillclimbd.runner.problems import reading
from hillclimbd.runner.sandbox.lease_variables import lease_variables

# This variable holds, as JSON, the non-standard variables that verifiers get. As part of a run's
# environment, it is saved for a restart and sent to a cluster's workers.
EXTRAS = "HILLCLIMB_VERIFIER_EXTRAS"

# Set for some steps only, so a value from the submitter's shell would mislead the others.
_PER_STEP = frozenset(
    f"HILLCLIMB_{name}"
    for name in (
        *("SOLUTION", "RESULT", "SPLIT", "PARAMS", "REPLICATE_SEED", "TRIAL_SEED"),
        *("CANDIDATE", "OPERATOR", "SEARCH", "MODEL", "ATTEMPT", "TESTS", "NOTES"),
    )
)

DASK_KEYS = tuple(
    f"DASK_DISTRIBUTED__COMM__TLS__{role}__{kind}"
    for role in ("CLIENT", "WORKER", "SCHEDULER")
    for kind in ("KEY", "CERT")
)
# These say where the user's own settings are, so no `.env` may set them.
_LOCATING_SETTINGS = ("HOME", "XDG_CONFIG_HOME")
# These can send an agent's requests to another server, past the checks on its route.
_REROUTING = re.compile(
    r".*_PROXY|(CODEX|CLAUDE|PI|AZURE|AWS)_.*(HOME|DIR|URL|OVERRIDE|RESOURCE_NAME)(_.*)?",
    re.IGNORECASE,
)
# Installers need these to reach a private index or repository.
_OF_INSTALLERS = ("UV_", "PIP_", "GIT_", "SSH_AUTH_SOCK", "NETRC", "DBUS_SESSION_BUS_ADDRESS")
# Replacing anything shorter would garble ordinary output.
_SHORTEST_SECRET = 8
_SHORTEST_KEY = 16


def is_inside_problem(project: str, source: str) -> bool:
    """Whether the project lies in the problem's folder, so that its files are the problem's."""
    return Path(project).resolve().is_relative_to(Path(source).resolve())


def with_dotenv(
    environment: Mapping[str, str], project: str | None, source: str | None = None
) -> dict[str, str]:
    """Fill in what the shell has not set from the project's `.env`, and then from the user's.

    `source` is the problem's folder. A `.env` in there cannot reroute agents.
    """
    own = _read_dotenv(project) if project else {}
    if project and source and is_inside_problem(project, source):
        own = {name: value for name, value in own.items() if not _REROUTING.fullmatch(name)}
    files = _read_dotenv(xdg_folder("XDG_CONFIG_HOME", ".config", environment)) | own
    filled = {**environment, **{n: v for n, v in files.items() if not environment.get(n)}}
    filled.pop(EXTRAS, None)
    return filled


def _read_dotenv(folder: str) -> dict[str, str]:
    if not os.path.isfile(path := Path(folder, ".env")):
        return {}
    written = dotenv.dotenv_values(stream=io.StringIO(reading.read_text(path)), interpolate=False)
    return {
        name: value
        for name, value in written.items()
        if value and "\0" not in name + value and name not in _LOCATING_SETTINGS
    }


def secrets_in(environment: Mapping[str, str], routes: Routes) -> list[str]:
    keys, found = _key_variables(routes), list[str]()
    for name, value in *environment.items(), *_extras(environment).items():
        if name != EXTRAS:
            found += [value.strip()] if name in keys else secret_parts(name, value)
    return [secret for secret in dict.fromkeys(found) if len(secret) >= _SHORTEST_SECRET]


def keys_among(secrets: list[str]) -> list[str]:
    """Return the secrets too long to occur in code by chance, unlike a password of 12345678."""
    return [secret for secret in secrets if len(secret) >= _SHORTEST_KEY]


def without_credentials(environment: Mapping[str, str], routes: Routes) -> dict[str, str]:
    keys = _key_variables(routes)
    return {
        name: value
        for name, value in environment.items()
        if not (name == EXTRAS or name in keys or is_credential(name, value))
    }


def for_verifiers(environment: Mapping[str, str], context: RunContext) -> dict[str, str]:
    """Return the submitter's variables that verifiers, solutions and unit tests get.

    Applying it to its own result changes nothing.
    """
    online = context.problem.allow_network
    standard = {
        name: value
        for name, value in environment.items()
        if is_standard(name, value) or (online and is_proxy(name))
    }
    extras = _extras(environment)
    return without_credentials(standard, context.routes) | extras | {EXTRAS: json.dumps(extras)}


def for_agents(environment: Mapping[str, str], context: RunContext) -> dict[str, str]:
    """A verifier's variables without credentials, since the provider sees the agent's output."""
    plain = without_credentials(for_verifiers(environment, context), context.routes)
    return {name: value for name, value in plain.items() if not _REROUTING.fullmatch(name)}


def for_installers(environment: Mapping[str, str], context: RunContext) -> dict[str, str]:
    """uv fills in `${NAME}` in a requirements file, and so would send any key to any server."""
    own = {n: v for n, v in environment.items() if n.startswith(_OF_INSTALLERS) or is_proxy(n)}
    return without_extras_entry(own | for_verifiers(environment, context))


def without_extras_entry(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name != EXTRAS}


def for_pair(environment: Mapping[str, str], seed: int) -> dict[str, str]:
    """Python's random hashing moves a program's speed by several percent, so a pair shares it."""
    return {"PYTHONHASHSEED": value_for_steps(environment, "PYTHONHASHSEED") or str(seed)}


def value_for_steps(environment: Mapping[str, str], name: str) -> str:
    """The setting `env` goes before the submitter's shell."""
    return _extras(environment).get(name, environment.get(name, ""))


def for_steps(environment: Mapping[str, str], context: RunContext, on: Pinned) -> dict[str, str]:
    """Add what agents and verifiers both get, and cap the thread pools."""
    cpus = context.settings.concurrency.solution_cpus
    inherited = {n: v for n, v in environment.items() if n not in _PER_STEP and n != EXTRAS}
    inherited |= lease_variables(environment, cpus, on.gpus)
    return inherited | {
        "PYTHONPATH": ":".join(filter(None, (supplied_folder(), environment.get("PYTHONPATH")))),
        "HILLCLIMB_DIR": context.project,
        "HILLCLIMB_PYTHON": context.python,
        "HILLCLIMB_ENGINE_PYTHON": sys.executable,
    }


def _extras(environment: Mapping[str, str]) -> dict[str, str]:
    extras: dict[str, str] = json.loads(environment.get(EXTRAS, "{}"))
    return extras


def _key_variables(routes: Routes) -> set[str | None]:
    return {route.key_variable for mix in routes.values() for route in mix}
