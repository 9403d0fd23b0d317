"""Turning a folder of a Git repository, and the `optimize` settings, into a problem."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimb_client.protocol.wording import first_few
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.repository import BROKEN_COPY, WORKING_TREE, Repository
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.validation import validate
from hillclimbd.runner.problems.formats.base import LoadedProblem, Scoring
from hillclimbd.runner.repository import commands, listing
from hillclimbd.runner.repository.checkout import Checkout
from hillclimbd.runner.repository.edit_rules import (
    EditRules,
    is_compiled,
    is_source,
    is_test,
    spec_of,
)
from hillclimbd.runner.repository.protected_files import data_files, protect_named_files
from hillclimbd.runner.repository.secret_files import is_secret
from hillclimbd.runner.workspace.run_folder import PATCH


def load_repository(
    checkout: Checkout, settings: RunSettings, scoring: Mapping[str, Any], revisions: bool
) -> LoadedProblem:
    stated = settings.optimize
    _check_settings(settings, scoring)
    checkout.require_at_rest()
    repository = Repository(
        **stated.model_dump(exclude={"build"}),
        build=stated.build or commands.implied_build(stated),
        top=checkout.top,
        subfolder=checkout.subfolder,
        git=checkout.program,
        head=checkout.commit_of("HEAD"),
        object_format=checkout.git.line("rev-parse", "--show-object-format"),
        compares_revisions=revisions,
    )
    hidden: list[str] = []
    warnings: list[str] = []
    if not revisions:
        repository, hidden, editable = _with_edit_rules(repository, checkout, settings)
        warnings = _warnings(repository, editable)
    score = {"metric": stated.metric or "seconds", "higher_is_better": stated.maximize}
    problem = Problem(
        id=os.path.basename(repository.folder),
        solution=[PATCH],
        repository=repository,
        holdout_inputs=hidden,
        adjustments=dict(scoring),
        **validate(Scoring, {**scoring, **score}, "the command line").problem_fields(),
    )
    if problem.result == "output":
        raise InvalidArgument("evaluation.result must be `program` for a repository. Leave it out.")
    brief = ProblemText(description=stated.goal or "")
    return LoadedProblem(problem, brief, Path(repository.folder), warnings=warnings)


def resolve_revisions(checkout: Checkout, revisions: Iterable[str]) -> list[str]:
    def commit_of(revision: str) -> str:
        if found := checkout.commit_of(revision):
            return found
        raise NotFound(f"{checkout.top} has no revision {revision!r}. Name a commit, or fetch it.")

    return [each if each in (WORKING_TREE, BROKEN_COPY) else commit_of(each) for each in revisions]


def _check_settings(settings: RunSettings, scoring: Mapping[str, Any]) -> None:
    if not settings.optimize.bench:
        raise InvalidArgument("There is no benchmark. Add --bench CMD, such as 'python bench.py'.")
    if scoring.keys() & {"metric", "higher_is_better"}:
        raise InvalidArgument("A repository's score is set with --metric NAME and --maximize.")
    if settings.optimize.maximize and not settings.optimize.metric:
        raise InvalidArgument("--maximize needs --metric NAME. Without that, the score is a time.")


def _with_edit_rules(
    repository: Repository, checkout: Checkout, settings: RunSettings
) -> tuple[Repository, list[str], list[str]]:
    """Also return the holdout's inputs, as absolute paths, and the editable files."""
    folder = repository.folder
    keys = checkout.keys
    tracked = {path.removeprefix(checkout.subfolder) for path in checkout.tracked}
    files = [
        path
        for path in checkout.files_in_subfolder()
        if not is_secret(f"{folder}/{path}", path in tracked, keys)
    ]
    repository, hidden = protect_named_files(repository, checkout, files, settings.sandbox.read)

    rules = EditRules(repository)
    editable = [path for path in files if not rules.refusal(path)]
    if not repository.edit and any(map(is_source, editable)):
        data = data_files(editable, repository.protected, folder)
        editable = [path for path in editable if path not in data]
        closed = repository.protected_by_default | dict.fromkeys(sorted(data), "data")
        repository = repository.model_copy(update={"protected_by_default": closed})
    _require_editable(repository, files, editable)

    if shown := listing.files_to_show(folder, editable, tracked, repository):
        size = sum(os.path.getsize(f"{folder}/{path}") + 2 * len(path) for path in shown)
        repository = repository.model_copy(update={"listing_bytes": size})
    return repository, hidden, editable


def _warnings(repository: Repository, editable: Sequence[str]) -> list[str]:
    warnings = []
    closed = [
        path
        for path, why in repository.protected_by_default.items()
        if why == "build" and is_source(path) and not is_test(path)
    ]
    if closed and not repository.edit:
        named = first_few(closed, 5)
        warnings.append(
            f"--build names {named}, so agents may not change that. Use --edit to allow it."
        )
    if not repository.build and (compiled := list(filter(is_compiled, editable))):
        warnings.append(
            f"There is no --build, so an edit to {first_few(compiled, 3)} is either never compiled,"
            " or compiled in every run of the benchmark. Add --build CMD."
        )
    if not repository.test:
        warnings.append("There is no --test, so little shows that a change keeps the code right.")
    return warnings


def _require_editable(
    repository: Repository, files: Sequence[str], editable: Sequence[str]
) -> None:
    for glob in repository.edit:
        if not any(map(spec_of([glob.removeprefix("!")]).match_file, files)):
            raise InvalidArgument(
                f"--edit {glob!r} matches no file in {repository.folder} that Git does not ignore."
                " Write it as in .gitignore, relative to that folder, such as 'src/**'.",
                reason_code="nothing_to_edit",
            )
    if not editable:
        raise InvalidArgument(
            f"No file in {repository.folder} may be edited: each is ignored by Git, is a test, a"
            " benchmark or configuration, or is named by a command. Name some with --edit FILE.",
            reason_code="nothing_to_edit",
        )
