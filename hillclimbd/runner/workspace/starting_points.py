"""The programs that a search starts from: the baseline and the seeds."""

import os
from dataclasses import dataclass
from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimbd.model.problem import Problem
from hillclimbd.runner.problems.baseline_files import program_for
from hillclimbd.runner.problems.file_fixes import normalise_source
from hillclimbd.runner.workspace.candidate_store import (
    MAX_CODE_BYTES,
    PARAMS,
    Code,
    companions,
    describe,
)


@dataclass(frozen=True)
class Start:
    # Of its first file.
    origin: Path
    code: Code

    def warnings(self) -> list[str]:
        fault = describe(self.code).params_error if PARAMS in self.code else None
        remark = f"{self.origin.parent}/{fault}. So it is not used, and nothing is tuned."
        return [remark] if fault else []


def read_starts(problem: Problem, source: Path, seeds: list[str]) -> dict[int | None, Start]:
    """The baseline comes under None, and each seed under its number."""
    starts: dict[int | None, Start] = {}
    if problem.baseline_file:
        starts[None] = read_start(source / problem.baseline_file, problem.solution, {})
    elif problem.baseline_files:
        written: Code = dict.fromkeys(problem.solution, b"")
        written[problem.solution[0]] = program_for(problem.baseline_files, source)
        starts[None] = Start(source / next(iter(problem.baseline_files.values())), written)
    baseline = starts[None].code if starts else {}
    for number, seed in enumerate(seeds):
        starts[number] = read_start(Path(seed), problem.solution, baseline)
    return starts


def read_start(path: Path, solution: list[str], baseline: Code) -> Start:
    """`path` is a folder, or the first file. Files that are not beside it are the baseline's."""
    folder = path if os.path.isdir(path) else path.parent
    origin = folder / solution[0] if folder == path else path
    code = {solution[0]: _read(origin, solution[0])}
    for name in solution[1:]:
        inherited = name in baseline and not (folder / name).exists()
        code[name] = baseline[name] if inherited else _read(folder / name, name)
    beside = (folder / name for name in companions(folder))
    code |= {
        each.name: _read(each, each.name) for each in beside if each != path and each.is_file()
    }
    return Start(origin, code)


def _read(path: Path, name: str) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise NotFound(f"{path} is not a readable file. Name a solution's source file.")
    if path.stat().st_size > MAX_CODE_BYTES:
        raise InvalidArgument(
            f"{path} is over the limit of {MAX_CODE_BYTES >> 20} MiB. Shorten it."
        )
    return normalise_source(name, path.read_bytes())
