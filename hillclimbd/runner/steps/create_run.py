"""The steps that make a run's folder ready for work, and that remove it."""

import os
from pathlib import Path

from hillclimb_client.errors import FailedPrecondition, InvalidArgument
from hillclimbd.model import hooks, steps
from hillclimbd.model.outcomes import Written
from hillclimbd.model.routes import distinct
from hillclimbd.model.run import Site
from hillclimbd.process import files, folders
from hillclimbd.runner import code, runtimes
from hillclimbd.runner.environment import EXTRAS, with_dotenv
from hillclimbd.runner.extra_variables import require_values, with_extras
from hillclimbd.runner.linked_files import require_unchanged
from hillclimbd.runner.scoring_digest import take_digest
from hillclimbd.runner.snapshot import snapshot_warnings, take_snapshot
from hillclimbd.runner.vault import Vault
from hillclimbd.runner.workspace import Workspace


def create(vault: Vault, state: Path, step: steps.Create) -> steps.Created:
    plan, paths = step.plan, step.plan.settings.paths
    folder = vault.scratch(step.run_id) if step.scratch else Path(paths.runs_dir, step.run_id)
    workspace = Workspace(folder)
    environment = with_dotenv(step.environment, plan.project, plan.source)
    try:
        mode = 0o777 & ~step.umask | 0o700
        folder.parent.mkdir(mode, parents=True, exist_ok=True)
        if os.path.lexists(folder):
            return steps.Created(folder=None)
        folder.mkdir(mode)
    except OSError as error:
        raise InvalidArgument(
            f"Cannot make the run's folder in {folder.parent}: {error.strerror}. Submit from a"
            " folder that you can write to, or set paths.runs_dir."
        ) from None
    try:
        excluded = {state.resolve(), Path(paths.runs_dir).resolve()}
        linked, digest = take_snapshot(plan, workspace, excluded), ""
        if not step.scratch:
            digest = take_digest(plan, workspace, linked, excluded)
            files.sync_tree(folder)  # The journal is about to promise that it exists.
        python = paths.runtime_python or runtimes.interpreter_for(
            plan.problem, workspace, plan.project, environment
        )
        created = steps.Created(
            folder=str(folder),
            python=python,
            scoring_digest=digest,
            runtime_ready=runtimes.is_ready(python),
            warnings=snapshot_warnings(plan, linked),
        )
        environment = with_extras(environment, step.site(created), plan.env_values)
        vault.keep_environment(step.run_id, environment, durable=not step.scratch)
        if not step.scratch:
            vault.keep_env_values(step.run_id, plan.env_values)
    except OSError as error:
        folders.remove(folder)
        raise InvalidArgument(
            f"Cannot copy the problem for the run: {error.filename}: {error.strerror}. Mend"
            " that, or move the file out of the problem's folder."
        ) from None
    return created


def reopen(vault: Vault, step: steps.Open) -> steps.Opened:
    site = step.site
    Workspace(site.folder).require()
    if step.environment is None:
        # An environment that release 0.1.0 stored has no extras yet.
        if EXTRAS not in (kept := vault.environment(site.run_id)):
            vault.keep_environment(site.run_id, with_extras(kept, site, {}), durable=True)
    else:
        require_unchanged(site.folder, thorough=True)
        environment = with_dotenv(step.environment, site.project, site.source)
        for route in distinct(site.routes):
            if route.key_variable and not environment.get(route.key_variable):
                raise FailedPrecondition(
                    f"The run needs {route.key_variable}, which only its owner's shell has. Ask"
                    " them to resume it."
                )
        if step.env_values is None:
            require_values(kept_values := vault.env_values(site.run_id), ())
            environment = with_extras(environment, site, kept_values)
        else:
            vault.keep_env_values(site.run_id, step.env_values)
            environment = with_extras(environment, site, step.env_values)
        vault.keep_environment(site.run_id, environment, durable=True)
    return steps.Opened(runtime_ready=runtimes.is_ready(site.python))


def remove(vault: Vault, step: steps.Remove) -> None:
    vault.keep_env_values(step.site.run_id, {})
    Workspace(step.site.folder).remove(step.keep_best)


def environment_at_rest(vault: Vault, site: Site, submitted: dict[str, str]) -> dict[str, str]:
    """A run at rest has no environment on file, so a step for it takes the caller's."""
    environment = with_dotenv(submitted, site.project, site.source)
    return with_extras(environment, site, vault.env_values(site.run_id))


def find_runtime(step: hooks.FindRuntime) -> hooks.Runtime:
    site, workspace = step.site, Workspace(step.site.folder)
    workspace.require()
    python = site.settings.paths.runtime_python or runtimes.interpreter_for(
        site.problem,
        workspace,
        site.project,
        with_dotenv(step.environment, site.project, site.source),
    )
    return hooks.Runtime(python=python, ready=runtimes.is_ready(python))


def plant(step: steps.Plant) -> Written:
    workspace = Workspace(step.site.folder)
    folder = workspace.candidate(step.search, step.candidate)
    workspace.lay_out(folder)
    written = code.read_code(workspace.starting_point(step.seed), step.site.problem.solution)
    code.write_code(folder, written)
    files.sync(*(folder / name for name in written), folder)
    return code.describe(written)
