"""The steps that make a run's folder ready for work."""

import os
from pathlib import Path

from hillclimb_client.errors import FailedPrecondition, InvalidArgument
from hillclimbd.model import hooks, steps
from hillclimbd.model.outcomes import Written
from hillclimbd.model.routes import distinct
from hillclimbd.process import files, folders
from hillclimbd.runner import code, runtimes
from hillclimbd.runner.environment import with_dotenv
from hillclimbd.runner.linked_files import require_unchanged
from hillclimbd.runner.scoring_digest import take_digest
from hillclimbd.runner.snapshot import snapshot_warnings, take_snapshot
from hillclimbd.runner.vault import Vault
from hillclimbd.runner.workspace import Workspace


def create(vault: Vault, state: Path, step: steps.Create) -> steps.Created:
    plan, paths = step.plan, step.plan.settings.paths
    folder = vault.scratch(step.run_id) if step.scratch else Path(paths.runs_dir, step.run_id)
    workspace = Workspace(folder)
    environment = with_dotenv(step.environment, plan.project)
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
        vault.keep_environment(step.run_id, environment, durable=not step.scratch)
    except OSError as error:
        folders.remove(folder)
        raise InvalidArgument(
            f"Cannot copy the problem for the run: {error.filename}: {error.strerror}. Mend"
            " that, or move the file out of the problem's folder."
        ) from None
    return steps.Created(
        folder=str(folder),
        python=python,
        scoring_digest=digest,
        runtime_ready=runtimes.is_ready(python),
        warnings=snapshot_warnings(plan, linked),
    )


def reopen(vault: Vault, step: steps.Open) -> steps.Opened:
    Workspace(step.site.folder).require()
    if step.environment is None:
        vault.environment(step.site.run_id)
    else:
        require_unchanged(step.site.folder, thorough=True)
        environment = with_dotenv(step.environment, step.site.project)
        for route in distinct(step.site.routes):
            if route.key_variable and not environment.get(route.key_variable):
                raise FailedPrecondition(
                    f"The run needs {route.key_variable}, which only its owner's shell has. Ask"
                    " them to resume it."
                )
        vault.keep_environment(step.site.run_id, environment, durable=True)
    return steps.Opened(runtime_ready=runtimes.is_ready(step.site.python))


def find_runtime(step: hooks.FindRuntime) -> hooks.Runtime:
    site, workspace = step.site, Workspace(step.site.folder)
    workspace.require()
    python = site.settings.paths.runtime_python or runtimes.interpreter_for(
        site.problem, workspace, site.project, with_dotenv(step.environment, site.project)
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
