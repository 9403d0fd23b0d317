"""Copying a problem into a run's folder, so that later edits change no run."""

import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.steps import Plan
from hillclimbd.runner.problems import normalise_files
from hillclimbd.runner.sandbox import landlock, untrusted_files
from hillclimbd.runner.workspace import file_tree, shared_files, version_control
from hillclimbd.runner.workspace.run_folder import View, Workspace
from hillclimbd.runner.workspace.starting_points import read_starts

# An entry of the problem's folder that is larger than either is linked to instead of copied.
_MAX_COPIED_BYTES = 1 << 28
_MAX_COPIED_FILES = 10_000

_IN_PROBLEM = "{problem}/"
_LEFT_OUT = frozenset({".env", ".venv", "__pycache__", *version_control.HISTORY_FOLDERS})


def take_snapshot(plan: Plan, workspace: Workspace, excluded: set[Path]) -> set[Path]:
    """Return what was too large to copy. `excluded` holds resolved paths that may lie inside."""
    problem = plan.problem
    linked: set[Path] = set()
    copies: dict[Path, Path] = {}
    secret = {Path(each).resolve() for each in problem.secret + plan.settings.sandbox.deny_read}
    for view in {View.of(problem, *flags) for flags in itertools.product((False, True), repeat=2)}:
        withheld = set(map(Path, view.withheld(problem)))
        linked.update(_take_view(plan, workspace, view, excluded | secret | withheld, copies))
    for seed, start in read_starts(problem, Path(plan.source), plan.seeds, plan.settings).items():
        (folder := workspace.starting_point(seed)).mkdir(parents=True)
        file_tree.check_out(start.tree, folder)
    return linked


def share_snapshot(plan: Plan, workspace: Workspace) -> None:
    """Not if a step could write to its snapshot, for it would then change other runs' too."""
    sandbox, folder = plan.settings.sandbox, workspace.folder.resolve()
    writable = [Path(each).resolve() for each in sandbox.write]
    if sandbox.enabled and landlock.abi() and not any(map(folder.is_relative_to, writable)):
        with suppress(OSError):
            copies = untrusted_files.below(workspace.folder)
            starts = f"{workspace.starting_point(None).parent}/"
            shared_files.share((c for c in copies if not c.startswith(starts)), workspace.folder)


def snapshot_warnings(plan: Plan, linked: set[Path]) -> list[str]:
    in_place = [f"Too large to copy: {', '.join(map(str, sorted(linked)))}."] if linked else []
    if plan.problem.levels_above:
        in_place.append(f"The problem seems to use files outside {plan.source}.")
    return [f"{each} That is used in place, so leave it alone during the run." for each in in_place]


def _take_view(
    plan: Plan, workspace: Workspace, view: View, excluded: set[Path], copies: dict[Path, Path]
) -> list[Path]:
    source, problem, snapshot = Path(plan.source), plan.problem, workspace.problem_in(view)
    tests = problem.unit_tests
    programs = [
        word.removeprefix(_IN_PROBLEM) for word, *_ in problem.commands if _IN_PROBLEM in word
    ]
    frozen = filter(None, [*programs, problem.requirements, tests.root if tests else None])
    snapshot.parent.mkdir(parents=True, exist_ok=True)
    copy = snapshot
    if problem.levels_above:
        copy = _link_surroundings(source, workspace.around(view), problem.levels_above)
        snapshot.symlink_to(copy.relative_to(snapshot.parent))
    needed = {name.partition("/")[0] for name in frozen}
    linked = _copy_folder(source, copy, excluded, needed, copies)
    data = Path(plan.data or source)
    if data.is_relative_to(source):
        workspace.data_in(view).symlink_to(Path(snapshot.name) / data.relative_to(source))
    elif data not in excluded:
        linked += _copy_folder(data, workspace.data_in(view), excluded, set(), copies)
    for program in filter(Path.is_file, (snapshot / name for name in programs)):
        normalise_files.make_runnable(program)
    if problem.requirements:
        normalise_files.normalise_text(snapshot / problem.requirements)
    return linked


def _link_surroundings(source: Path, top: Path, levels: int) -> Path:
    """Link to what lies around the problem, and return the path for its copy among the links."""
    place = top
    for inner in reversed([source, *source.parents][:levels]):
        place.mkdir()
        with suppress(PermissionError):
            for name in set(os.listdir(inner.parent)[:_MAX_COPIED_FILES]) - {inner.name}:
                (place / name).symlink_to(inner.parent / name)
        place /= inner.name
    return place


def _copy_folder(
    source: Path, target: Path, excluded: set[Path], needed: set[str], copies: dict[Path, Path]
) -> list[Path]:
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
                _copy_file(path, copy, copies.setdefault(path, copy))
    return linked


def _copy_file(source: Path, target: Path, first_copy: Path) -> None:
    """The views of a run share a file's inode, which is safe because steps only read them."""
    if first_copy != target:
        with suppress(OSError):  # Not every file system has hard links.
            os.link(first_copy, target)
            return
    shutil.copyfile(source, target)
    target.chmod(source.stat().st_mode & 0o777 | 0o600)
    normalise_files.normalise_script(target)


def _listing(top: Path, excluded: set[Path], above: set[Path], limited: bool) -> list[Path] | None:
    """List `top` and all below it, or return None as soon as it passes the limits."""
    paths, size = [], 0
    for path in walk(top, excluded, above):
        paths.append(path)
        size += path.stat().st_size
        if limited and (size > _MAX_COPIED_BYTES or len(paths) > _MAX_COPIED_FILES):
            return None
    return paths


def walk(path: Path, excluded: set[Path], above: set[Path]) -> Iterator[Path]:
    """Yield `path` and what belongs in a snapshot of all that is below it."""
    yield path
    if path.is_dir():
        above = above | {path.resolve()}
        for entry in _entries(path, excluded, above):
            yield from walk(entry, excluded, above)


def _entries(folder: Path, excluded: set[Path], above: set[Path]) -> list[Path]:
    """Links are followed, except those that dangle or lead back up."""
    return [
        entry
        for entry in sorted(folder.iterdir())
        if entry.name not in _LEFT_OUT
        and not holds_runs(entry)
        and (os.path.isfile(entry) or os.path.isdir(entry))
        and not _is_excluded(entry.resolve(), excluded, above)
    ]


def _is_excluded(path: Path, excluded: set[Path], above: set[Path]) -> bool:
    """Excluding a folder that contains the problem does not exclude the problem's files."""
    holders = filter(path.is_relative_to, excluded)
    return path in above or any(not any(f.is_relative_to(each) for f in above) for each in holders)


def holds_runs(entry: Path) -> bool:
    """Whether the entry holds the output of earlier runs, ours or OpenEvolve's."""
    ours = entry.name == "runs" and any(entry.glob("*/problem"))
    return ours or entry.name.startswith("openevolve_output")
