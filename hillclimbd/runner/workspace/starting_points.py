"""The programs that a search starts from: the baseline and the seeds."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimb_client.protocol.solution_files import PARAMS, SolutionFiles
from hillclimbd.model.problem import Problem
from hillclimbd.model.settings import RunSettings
from hillclimbd.runner.problems import baseline_files, normalise_files
from hillclimbd.runner.sandbox.untrusted_files import Unusable
from hillclimbd.runner.workspace.candidate_store import describe
from hillclimbd.runner.workspace.file_tree import MAX_FILE_BYTES, Blob, FileTree, build_tree


class Start(NamedTuple):
    folder: Path
    # Where its main file was read from.
    origin: Path
    tree: FileTree

    def warnings(self) -> list[str]:
        if PARAMS not in self.tree or not (written := describe(self.tree)).params_error:
            return []
        effect = "The rest of it is used" if written.params else "So it is not used"
        return [f"{self.folder}/{written.params_error}. {effect}."]


def read_starts(
    problem: Problem, source: Path, seeds: list[str], settings: RunSettings
) -> dict[int | None, Start]:
    """Return the baseline under None, and each seed under its number."""
    excluded = not_in_solutions(problem, source, settings)
    starts: dict[int | None, Start] = {}
    if problem.baseline_file:
        starts[None] = read_start(source / problem.baseline_file, problem, {}, excluded)
    elif problem.baseline_files:
        tree = dict.fromkeys(problem.files.required, Blob.of(b""))
        tree[problem.solution[0]] = Blob.of(
            baseline_files.program_for(problem.baseline_files, source)
        )
        starts[None] = Start(source, source / next(iter(problem.baseline_files.values())), tree)
    baseline = starts[None].tree if starts else {}
    for number, seed in enumerate(seeds):
        starts[number] = read_start(Path(seed), problem, baseline, excluded)
    return starts


def not_in_solutions(problem: Problem, source: Path, settings: RunSettings) -> list[Path]:
    """A glob must not hand agents the files that score them, hidden files or earlier results."""
    tests = problem.unit_tests.root if problem.unit_tests else None
    own = [*problem.command_files, problem.interface, problem.plot, tests]
    own += ["summit", "runs", settings.paths.runs_dir]
    own += [*problem.private, *problem.holdout_inputs, *problem.secret, *settings.sandbox.deny_read]
    return [(source / each).resolve() for each in own if each]


def read_start(
    path: Path, problem: Problem, baseline: FileTree, excluded: Collection[Path] = ()
) -> Start:
    """`path` is a folder with a whole solution, or a main file to lay over the baseline."""
    main, is_whole = problem.solution[0], os.path.isdir(path)
    origin = path / main if is_whole else path
    in_place = f"/{origin}".endswith(f"/{main}")
    folder = origin.parents[main.count("/") if in_place else 0]
    real = folder.resolve()
    ignored = [str(each.relative_to(real)) for each in excluded if each.is_relative_to(real)]
    # What lies beside a seed of another name, such as `attempts/v2.py`, is not part of it.
    patterns = problem.solution if in_place or not baseline else problem.files.required
    files = SolutionFiles(patterns, [*problem.output_artifacts, *ignored])

    def contents() -> Iterator[tuple[str, bytes]]:
        """Of two with one name, the later counts."""
        if not is_whole:
            selected = problem.files
            yield from ((name, blob.read()) for name, blob in baseline.items() if name in selected)
        yield main, _read(origin, main)
        for name in files.required[1:]:
            inherited = name in baseline and not (folder / name).exists()
            yield name, baseline[name].read() if inherited else _read(folder / name, name)
        for name, _ in files.find(str(real)):
            if name in files.required or (file := folder / name) == origin:
                continue
            if file.is_symlink() and not files.is_companion(name):
                raise Unusable(f"{name} is a link")
            if file.is_file():
                yield name, _read(file, name)

    try:
        return Start(folder, origin, build_tree(contents(), files))
    except OSError as fault:
        raise InvalidArgument(f"{folder} holds no usable solution: {fault}.") from None


def _read(path: Path, name: str) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise NotFound(f"{path} is not a readable file. Name a solution's source file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InvalidArgument(
            f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Shorten it."
        )
    return normalise_files.normalise_source(name, path.read_bytes())
