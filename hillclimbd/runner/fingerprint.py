"""A digest of a problem's verifier and data, and a watch on the files that are used in place."""

import hashlib
import json
import os
import re
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from hillclimb_client.errors import FailedPrecondition
from hillclimbd.model.base import Model
from hillclimbd.model.problem import Problem
from hillclimbd.model.steps import Plan
from hillclimbd.problems.reading import scripts_in
from hillclimbd.runner.workspace import View, Workspace

# Reading more would hold up a submit, so a larger entry is known by its sizes and times alone.
_MAX_HASHED_BYTES = 1 << 31
# A check is left out while the last one took more than this share of the time since.
_CHECKING_SHARE = 0.1
_WATCHED_RUNS = 256
_SKIPPED = frozenset({".git", ".venv", "__pycache__"})
# These at the top of a problem's folder do not change its scores, unless a script names them.
_BESIDE_THE_POINT = re.compile(
    r"\..*|.*(\.md|\.html|\.log|\.bak|\.orig|~)|(problem|hillclimb|config)\.ya?ml"
    r"|params\.json|plot\.py|summit"
)
_SCORING_KEYS = {
    *("metric", "higher_is_better", "verifier", "run", "score", "unit_tests", "time_limit_s"),
    *("allow_network", "packages", "result"),
}


class _Linked(Model):
    path: str
    # Of the names, sizes and times of its files, and of their contents unless they are too large.
    listing: str
    contents: str | None


class _Manifest(Model):
    linked: list[_Linked]
    excluded: list[str]


def take_fingerprint(
    plan: Plan, workspace: Workspace, linked: set[Path], excluded: set[Path]
) -> str:
    """Note the state of what the snapshot links to, and return the digest of all that scores."""
    problem, source, shunned = plan.problem, Path(plan.source), set(map(str, excluded))
    scripts = scripts_in(source, "*.py", "*.sh")
    around = [each for each in _around(source, problem, scripts) if str(each) not in shunned]
    entries = [_describe(str(path), shunned) for path in sorted({*linked, *around})]
    if entries:
        manifest = _Manifest(linked=entries, excluded=sorted(shunned))
        workspace.linked.write_text(manifest.model_dump_json())

    known = {each.path: each.contents or each.listing for each in entries}
    view = View.of(problem, private=True, holdout=True)
    starts = {problem.baseline_file, *problem.solution, *(Path(seed).name for seed in plan.seeds)}
    copied = [
        entry
        for entry in workspace.problem_in(view).iterdir()
        if not (entry.name in starts or _BESIDE_THE_POINT.fullmatch(entry.name))
        or _is_named(entry.name, scripts)
    ]
    if not (data := workspace.data_in(view)).is_symlink() and data.exists():
        copied.append(data)
    outside = [each for each in problem.private + problem.holdout_inputs if _is_outside(each, plan)]
    parts = [problem.model_dump(include=_SCORING_KEYS), sorted(known.values())]
    parts += [
        (e.name, _contents(_files(str(e), shunned))) for e in sorted(copied) if not _is_link(e)
    ]
    parts += [(each.contents or each.listing) for each in (_describe(p, shunned) for p in outside)]
    return _digest([json.dumps(parts)])


def uses_files_in_place(run_folder: str) -> bool:
    return os.path.exists(Workspace(run_folder).linked)


def require_unchanged(run_folder: str, thorough: bool) -> None:
    """Unless `thorough`, a large folder is looked through only now and then."""
    if uses_files_in_place(run_folder):
        _watch(run_folder).check(thorough)


class _Watch:
    def __init__(self, run_folder: str) -> None:
        self._manifest = _Manifest.model_validate_json(Workspace(run_folder).linked.read_bytes())
        self._listings = {each.path: each.listing for each in self._manifest.linked}
        self._due_at = 0.0
        self._turn = threading.Lock()

    def check(self, thorough: bool) -> None:
        with self._turn:
            if thorough or time.monotonic() >= self._due_at:
                began, self._due_at = time.monotonic(), 0.0
                for entry in self._manifest.linked:
                    self._check(entry)
                self._due_at = began + (time.monotonic() - began) / _CHECKING_SHARE

    def _check(self, entry: _Linked) -> None:
        files = _files(entry.path, self._manifest.excluded)
        if (listing := _listing(files)) == self._listings[entry.path]:
            return
        if entry.contents and _contents(files) == entry.contents:
            self._listings[entry.path] = listing
            return
        raise FailedPrecondition(
            f"{entry.path} has changed since the run was submitted. The run uses it in place, so"
            " new scores would not compare with the earlier ones. Submit a new run with"
            " --seed-from this one's best/, or put it back as it was"
            f"{'' if entry.contents else ', with its modification times'}."
        )


_watch = lru_cache(_WATCHED_RUNS)(_Watch)
# Each file's name within its entry, its path and its status.
_Files = list[tuple[str, str, os.stat_result]]


def _around(source: Path, problem: Problem, scripts: str) -> Iterator[Path]:
    """Of all that lies above the problem, only what its scripts name can be taken to be theirs."""
    for inner in [source, *source.parents][: problem.levels_above]:
        with suppress(PermissionError):
            others = (each for each in inner.parent.iterdir() if each != inner)
            yield from (each for each in others if _is_named(each.name, scripts))


def _is_named(name: str, scripts: str) -> bool:
    """As a part of a path, or as a module."""
    path, module = re.escape(name), re.escape(name.removesuffix(".py"))
    return bool(re.search(rf"""["'/]{path}(?![\w.-])|\b(from|import) +{module}\b""", scripts))


def _is_outside(path: str, plan: Plan) -> bool:
    return not any(map(Path(path).is_relative_to, filter(None, (plan.source, plan.data))))


def _is_link(entry: Path) -> bool:
    return entry.is_symlink() or (entry.parent.is_symlink() and os.readlink(entry.parent)[0] == "/")


def _describe(path: str, excluded: Collection[str]) -> _Linked:
    files = _files(path, excluded)
    small = sum(status.st_size for _, _, status in files) <= _MAX_HASHED_BYTES
    return _Linked(path=path, listing=_listing(files), contents=_contents(files) if small else None)


def _files(top: str, excluded: Collection[str]) -> _Files:
    paths, seen = [top], {os.path.realpath(top)}
    for folder, inner, names in os.walk(top, followlinks=True):
        real = {name: os.path.realpath(f"{folder}/{name}") for name in set(inner) - _SKIPPED}
        inner[:] = sorted(
            n for n, path in real.items() if path not in seen and path not in excluded
        )
        seen.update(real.values())
        paths += (f"{folder}/{name}" for name in sorted(names))
    found = []
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):
            found.append((path.removeprefix(top), path, os.stat(path)))
    return found


def _listing(files: _Files) -> str:
    return _digest(f"{name} {status.st_size} {status.st_mtime_ns}" for name, _, status in files)


def _contents(files: _Files) -> str:
    def of(path: str) -> str:
        with suppress(OSError), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
        return "unreadable"

    return _digest(f"{name} {of(path)}" for name, path, _ in files)


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()
