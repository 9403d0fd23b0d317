"""What verifiers get beyond the standard variables: those that `env` or the problem names."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.problem import Problem
from hillclimbd.model.routes import Routes
from hillclimbd.model.run import RunContext
from hillclimbd.model.settings import RunSettings
from hillclimbd.runner.agents.base import Variables
from hillclimbd.runner.environment.standard_variables import is_proxy, is_standard
from hillclimbd.runner.environment.variables import EXTRAS, without_credentials
from hillclimbd.runner.problems.named_variables import named_variables
from hillclimbd.runner.problems.reading import scripts_in
from hillclimbd.runner.sandbox.lease_variables import THREAD_VARIABLES, lease_variables
from hillclimbd.runner.submission.settings_layers import Layer, values_at
from hillclimbd.runner.workspace.run_folder import Workspace
from hillclimbd.runner.workspace.scoring_digest import named_above

# These describe the submitter's shell, so they are never passed on.
_SHELL_STATE = frozenset({"_", "PWD", "OLDPWD", "SHLVL"})


def with_extras(
    environment: Variables, context: RunContext, values: Mapping[str, str | None]
) -> dict[str, str]:
    """Return a run's environment. It reads the snapshot, which no candidate can change.

    A value of None was not stored. That variable stays unset, even if the shell has it.
    """
    plain = without_credentials(environment, context.routes)
    unlisted = {name for name in plain if not is_standard(name, plain[name])} - _SHELL_STATE
    snapshot = Workspace(context.folder).problem
    named = _named(context.problem, snapshot, context.source, context.settings, unlisted)
    passed = [name for name in (*named, *context.settings.env) if name in environment]
    stated = {**{name: environment[name] for name in passed}, **values}
    extras = {name: value for name, value in stated.items() if value is not None}
    return {**environment, EXTRAS: json.dumps(extras)}


def require_values(kept: Mapping[str, str | None], given_again: Collection[str]) -> None:
    for name, value in kept.items():
        if value is None and name not in given_again:
            raise FailedPrecondition(
                f"The value that env gave {name} looks like a credential, so it was not stored."
                f" The run's owner can resume with --env {name}=VALUE, or with --env {name} to"
                " take it from their shell."
            )


def limit_problems_env(stated: Layer, users: list[Layer], environment: Variables) -> list[str]:
    """Remove the credentials that only the problem's folder lists in `env`, and warn of each.

    A name that is not set goes too, since it could hold a credential when the run is resumed.
    """
    asked = {name for layer in users for name in layer.get("env", ())}
    listed = stated.get("env", {})
    wanted = {name for name, value in listed.items() if value is None} - asked
    harmless = without_credentials(environment, {}).keys() - values_at([stated], "api_key_env")
    if refused := wanted - harmless:
        stated["env"] = {name: value for name, value in listed.items() if name not in refused}
    return [
        f"Settings in the problem's folder cannot give it {name}. To give it, add --env {name}."
        if name in environment
        else _not_set(name)
        for name in sorted(refused)
    ]


def env_warnings(environment: Variables, settings: RunSettings, values: Variables) -> list[str]:
    warnings = [_not_set(n) for n in settings.env if n not in environment and n not in values]
    leased = lease_variables(values, settings.concurrency.solution_cpus, None)
    warnings += [
        f"{name} is capped at {leased[name]}. For more threads, raise --solution-cpus."
        for name in THREAD_VARIABLES
        if values.get(name, leased[name]) != leased[name]
    ]
    if "CUDA_VISIBLE_DEVICES" in settings.env:
        warnings.append(
            "CUDA_VISIBLE_DEVICES is replaced where the daemon leases GPUs. Use --solution-gpus."
        )
    return warnings


def credential_warnings(
    environment: Variables, problem: Problem, source: str, routes: Routes, settings: RunSettings
) -> list[str]:
    """Warn of the credentials that the problem seems to use, and does not get."""
    withheld = set(environment) - {*without_credentials(environment, routes), *settings.env}
    wanted = _named(problem, Path(source), source, settings, withheld)
    wanted += sorted(filter(is_proxy, withheld)) if problem.allow_network else []
    return [
        f"The problem seems to use {name}. That looks like a credential, so verifiers and"
        f" solutions do not get it. To give it to them, add --env {name}."
        for name in dict.fromkeys(wanted)
    ]


def _not_set(name: str) -> str:
    return f"env names {name}, which is not set. Export it, or give --env {name}=VALUE."


def _named(
    problem: Problem, folder: Path, source: str, settings: RunSettings, names: Collection[str]
) -> list[str]:
    if not names:
        return []
    others = [Path(each) for each in problem.private]
    if problem.levels_above:
        others += named_above(Path(source), problem, scripts_in(folder, "*.py", "*.sh"))
    return named_variables(problem, [folder, *others], Path(settings.paths.runs_dir), names)
