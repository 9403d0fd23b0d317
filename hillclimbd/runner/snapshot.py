"""Freezing a problem in a run's folder, so that later edits change no run."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from hillclimbd.model.documents import decode
from hillclimbd.model.steps import Plan
from hillclimbd.runner import code
from hillclimbd.runner.workspace import Workspace

# An entry of the problem's folder that is larger than either is linked to instead of copied.
_MAX_COPIED_BYTES = 1 << 28
_MAX_COPIED_FILES = 10_000

_LEFT_OUT = frozenset({".env", ".git", ".venv", "__pycache__"})


def take_snapshot(plan: Plan, workspace: Workspace, excluded: set[Path]) -> list[str]:
    """Return warnings. `excluded` holds resolved paths that may lie inside the problem."""
    source, problem = Path(plan.source), plan.problem
    needed = {Path(name).parts[0] for name in (problem.verifier, problem.requirements) if name}
    linked = _copy_folder(source, workspace.problem, excluded, needed)
    data = Path(plan.data or source)
    if data.is_relative_to(source):
        workspace.data.symlink_to(Path(workspace.problem.name) / data.relative_to(source))
    else:
        linked += _copy_folder(data, workspace.data, excluded, set())
    _make_runnable(workspace.problem / problem.verifier)

    if problem.baseline_file:
        _keep_starting_point(source / problem.baseline_file, workspace.starting_point(None))
    for number, seed in enumerate(plan.seeds):
        _keep_starting_point(Path(seed), workspace.starting_point(number))
    if not linked:
        return []
    return [
        f"Too large to copy, and so used in place: {', '.join(map(str, linked))}. Leave it"
        " unchanged until the run has ended."
    ]


def _copy_folder(source: Path, target: Path, excluded: set[Path], needed: set[str]) -> list[Path]:
    """Return the entries that were linked to."""
    target.mkdir()
    linked = []
    entries = _entries(source, excluded, {source})
    if len(entries) > _MAX_COPIED_FILES and not needed:
        target.rmdir()
        target.symlink_to(source)
        return [source]
    for entry in entries:
        paths = _listing(entry, excluded, {source}, limited=entry.name not in needed)
        if paths is None:
            (target / entry.name).symlink_to(entry)
            linked.append(entry)
            continue
        for path in paths:
            copy = target / path.relative_to(source)
            if path.is_dir():
                copy.mkdir()
            else:
                shutil.copyfile(path, copy)
                copy.chmod(path.stat().st_mode & 0o777 | 0o600)
    return linked


def _listing(top: Path, excluded: set[Path], above: set[Path], limited: bool) -> list[Path] | None:
    """List `top` and all below it, or return None as soon as that proves too much."""
    paths, size = [], 0
    for path in _walk(top, excluded, above):
        paths.append(path)
        size += path.stat().st_size
        if limited and (size > _MAX_COPIED_BYTES or len(paths) > _MAX_COPIED_FILES):
            return None
    return paths


def _walk(path: Path, excluded: set[Path], above: set[Path]) -> Iterator[Path]:
    yield path
    if path.is_dir():
        above = above | {path.resolve()}
        for entry in _entries(path, excluded, above):
            yield from _walk(entry, excluded, above)


def _entries(folder: Path, excluded: set[Path], above: set[Path]) -> list[Path]:
    """Links are followed, except those that dangle or lead back up."""
    return [
        entry
        for entry in sorted(folder.iterdir())
        if entry.name not in _LEFT_OUT
        and not _holds_runs(entry)
        and (
            os.path.isfile(entry)
            or (os.path.isdir(entry) and entry.resolve() not in excluded | above)
        )
    ]


def _holds_runs(entry: Path) -> bool:
    """The problem's folder may once have been the folder of a submit."""
    return entry.name == "runs" and any(entry.glob("*/problem"))


def _make_runnable(verifier: Path) -> None:
    """Mend what editors and archives do to a script: its line ends, run bit and first line."""
    raw = verifier.read_bytes()
    if not raw.startswith(b"\x7fELF"):
        as_unix_saves_it = b"\r" not in raw and raw.startswith(b"#!")
        script = raw if as_unix_saves_it else decode(raw).encode()
        if not script.startswith(b"#!"):
            interpreter = b"python3" if verifier.suffix == ".py" else b"bash"
            script = b"#!/usr/bin/env %b\n%b" % (interpreter, script)
        verifier.write_bytes(script)
    verifier.chmod(verifier.stat().st_mode | 0o100)


def _keep_starting_point(solution: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    shutil.copyfile(solution, folder / code.SOLUTION)
    for name in code.companions(solution.parent):
        if (companion := solution.with_name(name)) != solution and companion.is_file():
            shutil.copyfile(companion, folder / name)
