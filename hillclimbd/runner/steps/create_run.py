"""The steps that create, reopen and remove a run's folder."""

import os
import sys
from pathlib import Path

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError, InvalidArgument
from hillclimbd.model import hooks, steps
from hillclimbd.model.outcomes import Written
from hillclimbd.model.repository_steps import RemoveWorkFolders
from hillclimbd.model.routes import distinct
from hillclimbd.model.run import RunContext
from hillclimbd.runner.environment.variables import EXTRAS, with_dotenv
from hillclimbd.runner.extensions.files import keep_extensions
from hillclimbd.runner.repository.start import Start, forget_starts
from hillclimbd.runner.repository.stored_changes import STARTS, save_change, start_name
from hillclimbd.runner.sandbox import durable_files, folders
from hillclimbd.runner.steps.repository_run import fill_run_folder
from hillclimbd.runner.submission.extra_variables import require_values, with_extras
from hillclimbd.runner.workspace import (
    file_tree,
    linked_files,
    runtimes,
    scoring_digest,
    shared_files,
    snapshot,
)
from hillclimbd.runner.workspace.candidate_store import CandidateStore, close_stores, describe
from hillclimbd.runner.workspace.private_state import PrivateState
from hillclimbd.runner.workspace.run_folder import Workspace


def create(private_state: PrivateState, state: Path, step: steps.Create) -> steps.Created:
    plan, paths, run_id = step.plan, step.plan.settings.paths, step.run_id
    folder = private_state.scratch(run_id) if step.scratch else Path(paths.runs_dir, run_id)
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
        if plan.problem.repository:
            # It has a toolchain of its own, and needs no runtime of ours.
            python = paths.runtime_python or sys.executable
            context = step.context(steps.Created(folder=str(folder), python=python))
            digest, warnings = fill_run_folder(
                plan, context, environment, excluded, not step.scratch
            )
        else:
            linked, digest = snapshot.take_snapshot(plan, workspace, excluded), ""
            warnings = snapshot.snapshot_warnings(plan, linked)
            if not step.scratch:
                snapshot.share_snapshot(plan, workspace)
                digest = scoring_digest.take_digest(plan, workspace, linked, excluded)
                durable_files.sync_tree(folder)  # The journal is about to promise that it exists.
            python = paths.runtime_python or runtimes.interpreter_for(
                plan.problem, workspace, plan.project, environment
            )
            if not paths.runtime_python:
                runtimes.remove_unused(beside=python)
        created = steps.Created(
            folder=str(folder),
            python=python,
            scoring_digest=digest,
            runtime_ready=runtimes.is_ready(python),
            warnings=warnings,
        )
        environment = with_extras(environment, step.context(created), plan.env_values)
        private_state.keep_environment(run_id, environment, durable=not step.scratch)
        if not step.scratch:
            private_state.keep_env_values(run_id, plan.env_values)
            keep_extensions(step.context(created))
    except HillclimbError:
        _remove_unfinished(folder)
        raise
    except OSError as error:
        _remove_unfinished(folder)
        raise InvalidArgument(
            f"Cannot copy the problem for the run: {error.filename}: {error.strerror}. Fix"
            " that, or move the file out of the problem's folder."
        ) from None
    return created


def _remove_unfinished(folder: Path) -> None:
    folders.remove(folder)
    shared_files.remove_unused(folder)


def reopen(private_state: PrivateState, step: steps.Open) -> bool:
    context, run_id = step.context, step.context.run_id
    Workspace.at(context.folder).require()
    if step.environment is None:
        # An environment that release 0.1.0 stored has no extras yet.
        if EXTRAS not in (kept := private_state.environment(run_id)):
            private_state.keep_environment(run_id, with_extras(kept, context, {}), durable=True)
    else:
        linked_files.require_unchanged(context.folder, thorough=True)
        environment = with_dotenv(step.environment, context.project, context.source)
        for route in (
            filter(None, [context.reviewer]) if step.only_reviews else distinct(context.routes)
        ):
            if route.key_variable and not environment.get(route.key_variable):
                raise FailedPrecondition(
                    f"The run needs {route.key_variable}, which is not set in this shell. Its"
                    " owner can set it and try again."
                )
        if not step.only_reviews:
            keep_extensions(context)
        if step.env_values is None:
            require_values(kept_values := private_state.env_values(run_id), ())
            environment = with_extras(environment, context, kept_values)
        else:
            private_state.keep_env_values(run_id, step.env_values)
            environment = with_extras(environment, context, step.env_values)
        private_state.keep_environment(run_id, environment, durable=True)
    return bool(context.problem.repository) or runtimes.is_ready(context.python)


def close(private_state: PrivateState, step: steps.Close) -> None:
    close_stores()
    forget_starts()
    linked_files.forget(step.run_id)
    private_state.close(step.run_id)


def remove(private_state: PrivateState, step: steps.RemoveRun) -> None:
    close_stores()
    forget_starts()
    private_state.keep_env_values(step.context.run_id, {})
    Workspace.at(step.context.folder).remove(step.keep_best)
    shared_files.remove_unused(Path(step.context.folder))


def remove_work_folders(step: RemoveWorkFolders) -> None:
    folders.remove(Start.of(step.context).work_folders)


def environment_at_rest(
    private_state: PrivateState, context: RunContext, submitted: dict[str, str]
) -> dict[str, str]:
    """An inactive run has no stored environment, so a step for it takes the caller's."""
    environment = with_dotenv(submitted, context.project, context.source)
    return with_extras(environment, context, private_state.env_values(context.run_id))


def find_runtime(step: hooks.FindRuntime) -> tuple[str, bool]:
    context, workspace = step.context, Workspace.at(step.context.folder)
    workspace.require()
    python = context.settings.paths.runtime_python or runtimes.interpreter_for(
        context.problem,
        workspace,
        context.project,
        with_dotenv(step.environment, context.project, context.source),
    )
    return python, runtimes.is_ready(python)


def copy_starting_point(step: steps.CopyStartingPoint) -> Written:
    if step.context.problem.repository:
        change = CandidateStore(step.context).load(STARTS, start_name(step.seed))
        return save_change(step.context, step.search, step.candidate, change)
    workspace = Workspace.at(step.context.folder)
    folder = workspace.candidate(step.search, step.candidate)
    workspace.lay_out(folder)
    tree = file_tree.read_tree(workspace.starting_point(step.seed), step.context.problem.files)
    file_tree.check_out(tree, folder)
    CandidateStore(step.context).save(step.search, step.candidate, tree)
    return describe(tree)
