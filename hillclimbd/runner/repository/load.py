"""Turning a folder of a Git repository, and the `optimize` settings, into a problem."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimb_client.protocol.solution_files import PARAMS
from hillclimbd.model.documents import decode
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.repository import WORKING_TREE, Repository
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.validation import validate
from hillclimbd.runner.environment.variables import keys_among, secrets_in
from hillclimbd.runner.problems.formats.base import LoadedProblem, Scoring
from hillclimbd.runner.repository import commands, listing
from hillclimbd.runner.repository.checkout import Checkout
from hillclimbd.runner.repository.edit_rules import EditRules, is_source, is_test, spec_of
from hillclimbd.runner.repository.secret_files import is_secret
from hillclimbd.runner.workspace.run_folder import PATCH

_DATA = re.compile(
    r"data/.*|.*\.(csv|tsv|json|jsonl|ndjson|parquet|np[yz]|pkl|h5|sqlite3?|db|dat|gz|zst|zip)"
)
_LFS_POINTER = b"version https://git-lfs"
_MOST_SCRIPTS, _LARGEST_SCRIPT_BYTES = 50, 1 << 18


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
    hidden, warnings = list[str](), list[str]()
    if not revisions:
        repository, hidden, warnings = _with_edit_rules(repository, checkout, settings)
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

    return [each if each == WORKING_TREE else commit_of(each) for each in revisions]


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
    """Also return the holdout's inputs as absolute paths, and warnings."""
    folder, files = repository.folder, checkout.files_in_subfolder()
    keys = keys_among(secrets_in(checkout.environment, {}))
    tracked = {path.removeprefix(checkout.subfolder) for path in checkout.tracked}
    files = [path for path in files if not is_secret(f"{folder}/{path}", path in tracked, keys)]
    named = {name: commands.named_paths(each, folder) for name, each in repository.commands.items()}
    for name in named.keys() - {"setup", "build"}:
        named[name] |= commands.matched_files(repository.commands[name], files)
    hidden = _holdout_inputs(named, folder, files, settings) if repository.holdout_bench else []

    by_default, protected = dict[str, str](), dict[str, str]()
    known = set(files)
    for name in sorted(named, key="bench".__ne__):
        for path in sorted(named[name]):
            if path in known or not os.path.lexists(f"{folder}/{path}"):
                own = by_default if name in ("setup", "build") else protected
                own.setdefault(path, name if path in known else "module")
    inside = (path for path in checkout.submodules if path.startswith(checkout.subfolder))
    protected |= {path.removeprefix(checkout.subfolder): "submodule" for path in inside}
    sealed = [os.path.relpath(p, folder) for p in hidden if p.startswith(f"{checkout.top}/")]
    protected |= {f"{p}/": "holdout_bench" for p in sealed if os.path.isdir(f"{folder}/{p}")}
    found = {"protected": protected, "protected_by_default": by_default, "sealed": sealed}
    repository = repository.model_copy(update=found)

    rules = EditRules(repository)
    editable = [path for path in files if not rules.refusal(path)]
    if not repository.edit and any(map(is_source, editable)):
        by_default |= dict.fromkeys(data := _data_files(editable, protected, folder), "data")
        editable = [path for path in editable if path not in data]
    _require_editable(repository, files, editable)
    shown = listing.files_to_show(folder, editable, tracked, repository)
    size = shown and sum(os.path.getsize(f"{folder}/{path}") + 2 * len(path) for path in shown)
    closed = [path for path, why in by_default.items() if is_source(path) and why == "build"]
    warnings = [
        f"--build names {', '.join(closed[:5])}, so agents may not change that. To allow it, use"
        " --edit."
    ] * bool(closed and not repository.edit and not all(map(is_test, closed)))
    if not repository.test:
        warnings.append("There is no --test, so little shows that a change keeps the code right.")
    return repository.model_copy(update={"listing_bytes": size or None}), hidden, warnings


def _holdout_inputs(
    named: Mapping[str, set[str]], folder: str, files: Sequence[str], settings: RunSettings
) -> list[str]:
    """Return what only its command names, unless that is a program or a folder of code."""
    others = {path for name, paths in named.items() if name != "holdout_bench" for path in paths}
    known, hidden = set(files), []
    for path in named["holdout_bench"] - others:
        whole = os.path.normpath(f"{folder}/{path}")
        if os.path.isdir(whole):
            is_shared = any(
                f"{os.path.normpath(f'{folder}/{each}')}/".startswith(f"{whole}/")
                for each in (".", *others)
            )
            has_code = any(
                is_source(f) and not is_test(f) for f in files if f.startswith(f"{path}/")
            )
            is_input = not (is_shared or has_code) and (
                is_test(path) or not _is_tools_folder(whole)
            )
        else:
            is_input = os.path.isfile(whole) and (path in known or not os.access(whole, os.X_OK))
        is_system = (
            whole.startswith(("/dev/", "/proc/", "/sys/", "/usr/", "/etc/")) or whole.count("/") < 2
        )
        if is_input and not is_system and whole not in settings.sandbox.read:
            hidden.append(whole)
    return sorted(hidden)


def _is_tools_folder(folder: str) -> bool:
    marks = "pyvenv.cfg", "CMakeCache.txt", "CACHEDIR.TAG", "Makefile"
    return any(os.path.exists(f"{folder}/{each}") for each in marks)


def _data_files(editable: Sequence[str], protected: Iterable[str], folder: str) -> set[str]:
    """Return what looks like data, what the commands' scripts name, and Git LFS pointers."""
    scripts = "\n".join(decode(_start_of(f"{folder}/{p}")) for p in list(protected)[:_MOST_SCRIPTS])
    named = set(re.findall(r"[\w.+-]+\.\w+", scripts))
    return {
        path
        for path in editable
        if not (is_source(path) or path == PARAMS)
        and (
            _DATA.fullmatch(path)
            or os.path.basename(path) in named
            or _start_of(f"{folder}/{path}", len(_LFS_POINTER)) == _LFS_POINTER
        )
    }


def _start_of(path: str, most: int = _LARGEST_SCRIPT_BYTES) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(most)
    return b""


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
