"""Reading what a user gives to `hillclimb add`: a file, a folder or a patch."""

import os
import re
import tempfile
from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimb_client.protocol.git import Git, find_git
from hillclimbd.model.outcomes import Written
from hillclimbd.model.steps import ReadAddition
from hillclimbd.runner.environment.variables import with_dotenv
from hillclimbd.runner.repository import changes, seeds
from hillclimbd.runner.repository.checkout import Checkout
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.repository.stored_changes import STARTS, start_name
from hillclimbd.runner.sandbox import durable_files, untrusted_files
from hillclimbd.runner.workspace import file_tree
from hillclimbd.runner.workspace.candidate_store import CandidateStore, describe
from hillclimbd.runner.workspace.file_tree import FileTree
from hillclimbd.runner.workspace.run_folder import PATCH, Workspace
from hillclimbd.runner.workspace.starting_points import not_in_solutions, read_start

_PATCH_START = re.compile(rb"diff --git |--- .*\n\+\+\+ |From [0-9a-f]{40} ")


def read_addition(step: ReadAddition) -> Written:
    context, workspace = step.context, Workspace.at(step.context.folder)
    workspace.require()
    if not os.access(step.path, os.R_OK):
        raise NotFound(f"{step.path} cannot be read. Name a file, a folder or a patch.")
    if context.problem.repository:
        start = Start.of(context)
        change = _read_change(step, start)
        CandidateStore(context).save(STARTS, start_name(step.stored_as), change)
        return changes.describe(start, change)
    tree = _read_solution(step, workspace.starting_point(None))
    (folder := workspace.starting_point(step.stored_as)).mkdir(parents=True)
    file_tree.check_out(tree, folder)
    durable_files.sync_tree(folder.parent)
    return describe(file_tree.read_tree(folder, context.problem.files))


def _is_patch(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return path.endswith((".patch", ".diff")) or bool(_PATCH_START.match(file.read(4096)))


def _read_solution(step: ReadAddition, baselines_folder: Path) -> FileTree:
    context, problem = step.context, step.context.problem
    has_code = problem.has_baseline_code
    baseline = file_tree.read_tree(baselines_folder, problem.files) if has_code else {}
    if not _is_patch(step.path):
        excluded = not_in_solutions(problem, Path(context.source), context.settings)
        return read_start(Path(step.path), problem, baseline, excluded).tree
    with tempfile.TemporaryDirectory() as scratch:
        file_tree.check_out(baseline, Path(scratch))
        alone = {**step.environment, "GIT_CEILING_DIRECTORIES": os.path.dirname(scratch)}
        git = Git(find_git(step.environment), scratch, alone)
        seeds.apply_patch(git, step.path, "the baseline")
        return read_start(Path(scratch), problem, {}).tree


def _read_change(step: ReadAddition, start: Start) -> FileTree:
    """A file or a folder in a checkout stands for how it differs from the run's start."""
    path = os.path.realpath(step.path)
    if _is_patch(path) or os.path.isfile(f"{path}/{PATCH}"):
        return seeds.read_patch(start, seeds.patch_file(path))
    environment = with_dotenv(step.environment, step.context.project, step.context.source)
    checkout = Checkout(path if os.path.isdir(path) else os.path.dirname(path), environment)
    named = Path(path).relative_to(checkout.top)
    paths = [p for p in checkout.files | start.files if Path(p).is_relative_to(named)]
    try:
        change, refused = changes.read_change(
            start, checkout.top, seeds.edited(start, checkout, paths), ()
        )
    except untrusted_files.Unusable as fault:
        raise InvalidArgument(f"{step.path} cannot be scored: {fault}.") from None
    if refused:
        raise InvalidArgument(f"{step.path} cannot be scored: {refused}. Name less, or a patch.")
    if not start.between({}, change):
        raise InvalidArgument(f"{step.path} is as it was when the run began. Edit it first.")
    return change
