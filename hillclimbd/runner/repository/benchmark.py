"""Running a repository's tests or a benchmark, in a folder that holds a built candidate."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from anyio.to_thread import run_sync

from hillclimb_client.protocol.solution_files import PARAMS
from hillclimbd.model.base import Model
from hillclimbd.runner.environment import variables
from hillclimbd.runner.problems.result import RESULT_FILE, NoScore
from hillclimbd.runner.repository import scores
from hillclimbd.runner.repository.layered_folder import copy_entry, scan
from hillclimbd.runner.repository.scores import Expected, Printed, Reading
from hillclimbd.runner.repository.shell import Ran, Shell
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.repository.work_folder import WorkFolder
from hillclimbd.runner.sandbox import durable_files, folders, output, untrusted_files

_MAX_OUTPUT_BYTES = 1 << 26
_TAIL_CHARACTERS = 2000
# A candidate that takes this much longer than the baseline has lost, and may never end.
_LIMIT_FACTOR, _LIMIT_MARGIN_S = 10, 30.0
# Beyond this, compiling Python's modules is too small a part of a run to repeat it for.
_LONGEST_REPEATED_S = 60.0


class Baseline(Model):
    """What the check before the search found, for later steps to hold candidates to."""

    # By the command's name.
    benchmarks: dict[str, Expected]
    test_s: float | None
    # The paths that the baseline's own commands write.
    generated: frozenset[str]

    @staticmethod
    def of(start: Start) -> "Baseline | None":
        return _read_baseline(start) if _baseline_file(start).exists() else None

    def save(self, start: Start) -> None:
        durable_files.write_durably(_baseline_file(start), self.model_dump_json().encode())
        _read_baseline.cache_clear()


def _baseline_file(start: Start) -> Path:
    return start.own / "baseline.json"


@lru_cache(8)
def _read_baseline(start: Start) -> Baseline:
    return Baseline.model_validate_json(_baseline_file(start).read_bytes())


class Benchmarked(NamedTuple):
    ran: Ran
    printed: Printed
    # What it wrote in the folder, which has been undone.
    written: set[str]

    def score(self, metric: str | None, expected: Expected | None) -> Reading:
        """Raise `NoScore` if it has none. Our own clock's score is left to the caller."""
        reading = scores.read_score(self.printed, metric, expected)
        if expected:
            scores.require_same_output(self.printed.stdout, metric, expected)
        return reading


def time_limit_s(shell: Shell, baseline_s: float | None, stated_s: float) -> float:
    """A limit that the user has set for the problem stands as it is."""
    if baseline_s is None or shell.context.problem.time_limit_s:
        return stated_s
    return min(stated_s, _LIMIT_FACTOR * baseline_s + _LIMIT_MARGIN_S)


async def run_and_undo(
    folder: WorkFolder, shell: Shell, name: str, limit_s: float | None = None
) -> tuple[Ran, set[str]]:
    """For the tests and the profiler. Also return the paths that it wrote."""
    ran = await folder.run(shell, name, _own_variables(folder, shell), limit_s)
    written = await run_sync(folder.changed)
    await run_sync(folder.clean, True)
    return ran, written


async def run_benchmark(
    folder: WorkFolder, shell: Shell, name: str, seed: int | None, limit_s: float
) -> Benchmarked:
    """A run in which Python had to compile is not counted, since later ones would be faster."""
    done, compiled = await _run_once(folder, shell, name, seed, limit_s)
    if compiled and not done.ran.failure and done.ran.report["wall_s"] < _LONGEST_REPEATED_S:
        done, _ = await _run_once(folder, shell, name, seed, limit_s, keep_bytecode=False)
    return done


async def _run_once(
    folder: WorkFolder,
    shell: Shell,
    name: str,
    seed: int | None,
    limit_s: float,
    keep_bytecode: bool = True,
) -> tuple[Benchmarked, bool]:
    stdout, result = shell.records / "stdout.log", shell.records / RESULT_FILE
    is_holdout = name == "holdout_bench"
    own = _own_variables(folder, shell) | {"HILLCLIMB_RESULT": str(result)}
    if seed is not None:
        own |= {"HILLCLIMB_REPLICATE_SEED": str(seed)} | variables.for_pair(shell.environment, seed)

    def prepare() -> None:
        for each in stdout, result:
            folders.remove(each)
        if is_holdout:
            _unseal(folder)

    def collect(ran: Ran) -> tuple[Benchmarked, bool]:
        try:
            texts = [_read(each, folder, ran) for each in (stdout, result)]
        except NoScore as fault:
            texts, ran = ["", ""], ran._replace(failure=ran.failure or str(fault))
        for each in stdout, result:
            folders.remove(each)
        _log(stdout, texts[0], shell)
        tail = texts[0][-_TAIL_CHARACTERS:] + ran.report["tail"]
        printed = Printed(texts[0], ran.report["tail"], texts[1])
        written = folder.changed()
        compiled = folder.clean(keep_bytecode)
        report = ran.report.copy()
        report["tail"] = tail[-_TAIL_CHARACTERS:]
        return Benchmarked(ran._replace(report=report), printed, written), compiled

    await run_sync(prepare)
    return await run_sync(collect, await folder.run(shell, name, own, limit_s, stdout=str(stdout)))


def _own_variables(folder: WorkFolder, shell: Shell) -> dict[str, str]:
    if not os.path.isfile(f"{folder.copy.root}/{folder.start.path_of(PARAMS)}"):
        return {}
    return {"HILLCLIMB_PARAMS": f"{shell.working_folder(folder.copy)}/{PARAMS}"}


def _unseal(folder: WorkFolder) -> None:
    """The holdout's files are there for its own run alone."""
    sealed = str(folder.start.sealed)
    for path, signature in scan(sealed).items() if os.path.isdir(sealed) else ():
        if signature[1:]:
            folder.files.make_folder(os.path.dirname(path))
            folder.files.remove(path)
            folder.expect_writes()
            copy_entry(f"{sealed}/{path}", f"{folder.copy.root}/{path}")


def _read(path: Path, folder: WorkFolder, ran: Ran) -> str:
    """Each copy's own path reads as the checkout's, so that outputs compare."""
    if not os.path.lexists(path):
        return ""
    try:
        raw = untrusted_files.read_regular(path, _MAX_OUTPUT_BYTES)
    except untrusted_files.Unusable as fault:
        raise NoScore(f"the benchmark's {fault}") from None
    # Bytes that are not UTF-8 are spelt out, so that a change in them shows.
    text = output.redact(raw, ran.launch.secrets).decode(errors="backslashreplace")
    return text.replace(folder.copy.root, folder.start.repository.top)


def _log(path: Path, text: str, shell: Shell) -> None:
    if text:
        with suppress(OSError):
            log = output.CappedLog(str(path), shell.context.settings.max_log_size, ())
            log.write(text.encode())
            log.close()
