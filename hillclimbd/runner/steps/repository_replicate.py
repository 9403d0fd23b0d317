"""Building a change to a repository, and running its tests, a benchmark or the profiler."""

import time
from collections.abc import Mapping
from pathlib import Path

from anyio.to_thread import run_sync

from hillclimbd.model.outcomes import Measurement, Written
from hillclimbd.model.repository_steps import Build, Trim
from hillclimbd.model.steps import Replicate
from hillclimbd.runner.confinement import machine_faults
from hillclimbd.runner.problems.result import NoScore
from hillclimbd.runner.repository import benchmark, changes
from hillclimbd.runner.repository.benchmark import Baseline, Benchmarked
from hillclimbd.runner.repository.scores import read_further
from hillclimbd.runner.repository.shell import Ran, Shell
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.repository.stored_changes import save_change, try_name
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.steps.measurement import CAUSES, measurement_of
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace.candidate_store import CandidateStore
from hillclimbd.runner.workspace.file_tree import FileTree
from hillclimbd.runner.workspace.run_folder import Workspace

_COMMANDS = {"tests": "test", "profile": "profile", "holdout": "holdout_bench"}


def trim(step: Trim) -> Written:
    whole = changes.with_values(
        CandidateStore(step.context).load(step.search, step.parent), step.values
    )
    smaller = changes.without_parts(Start.of(step.context), whole, step.dropped)
    return save_change(step.context, step.search, step.candidate, smaller)


class RepositoryReplicate:
    def __init__(self, step: Replicate | Build, resources: StepResources) -> None:
        self._step = step
        self._resources = resources
        self._shell = self._shell_for(step.split, step.seed)
        self._folder = resources.work_folders.get(self._shell, f"build-{step.build_folder}")

    async def build(self) -> None:
        """A failure shows when the candidate is measured."""
        async with self._folder.lock:
            await self._build()

    async def measure(self) -> Measurement:
        step, folder, shell = self._step, self._folder, self._shell
        name = _COMMANDS.get(step.split, "bench")
        async with folder.lock:
            if failed := await self._build():
                return await run_sync(self._measurement, failed, {"cause": "build"})
            await run_sync(_make_empty, shell.records)
            baseline = self._baseline
            if name in ("test", "profile"):
                took_s = baseline.test_s if baseline and name == "test" else None
                ran, _ = await benchmark.run_and_undo(folder, shell, name, self._limit_s(took_s))
                return await run_sync(self._measurement, ran, {})
            expected = baseline.benchmarks.get(name) if baseline else None
            limit_s = self._limit_s(expected.wall_s if expected else None)
            done = await benchmark.run_benchmark(
                folder, shell, name, step.seed if step.seeded else None, limit_s
            )
            return await run_sync(self._scored, done, name)

    async def _build(self) -> Ran | None:
        step, shell = self._step, self._shell_for("build", 0)

        def load() -> FileTree:
            Workspace.at(step.context.folder).require()
            self._baseline = Baseline.of(shell.start)
            name = try_name(step.candidate) if step.try_number else step.candidate
            change = changes.with_values(
                CandidateStore(step.context).load(step.search, name), step.values
            )
            if not self._folder.holds(change):
                _make_empty(shell.records)
            return change

        change = await run_sync(load)
        return await self._folder.build(
            shell, change, self._baseline.generated if self._baseline else ()
        )

    def _shell_for(self, split: str, seed: int) -> Shell:
        step, workspace = self._step, Workspace.at(self._step.context.folder)
        whose = step.search, step.candidate
        if step.try_number:
            records = workspace.replicate(*whose, step.try_number, "try", seed) / split
        else:
            records = workspace.replicate(*whose, step.trial, split, seed)
        return self._resources.shell(step.context, step.on, records)

    def _limit_s(self, baseline_s: float | None) -> float:
        step = self._step
        limit_s = benchmark.time_limit_s(self._shell, baseline_s, step.own_time_limit_s)
        return limit_s * step.time_limit_factor * (2 if step.together else 1)

    def _scored(self, done: Benchmarked, name: str) -> Measurement:
        step, ran = self._step, done.ran
        expected = self._baseline.benchmarks.get(name) if self._baseline else None
        try:
            if ran.failure:
                return self._measurement(ran, {})
            reading = done.score(self._shell.start.repository.metric, expected)
        except NoScore as fault:
            return self._measurement(ran._replace(failure=str(fault)), {"cause": fault.cause})
        own = ran.report["cpu_s"] if step.together else ran.report["wall_s"]
        further = read_further(done.printed, expected.units) if expected else {}
        found: dict[str, object] = {
            "score": own if reading.score is None else reading.score,
            "instances": reading.cases,
            "metrics": {name: each.score for name, each in further.items()},
        }
        # There are hundreds of such runs, and a sound one has nothing to tell.
        if step.split != "validation":
            folders.remove(self._shell.records)
        # Its partner looks like outside load, and load adds to no CPU time.
        return self._measurement(ran, found | ({"flags": []} if step.together else {}))

    def _measurement(self, ran: Ran, findings: Mapping[str, object]) -> Measurement:
        context, found = self._step.context, dict(findings)
        if ran.failure:
            machine_faults.require_sound_machine(context)
            if ran.report["ending"] == "disk":
                machine_faults.require_blame_for_disk(ran.report, context)
            found["error"] = ran.failure
            found.setdefault("cause", CAUSES.get(ran.report["ending"], "crash"))
        elif self._step.split in ("confirm", "holdout"):
            found["output"] = ""
        found["denials"] = self._shell.explain(ran)
        # Cleaning up is part of the lease.
        found["ended_at"] = max(time.time(), ran.report["ended_at"])
        return measurement_of([ran.report], self._step.on).model_copy(update=found)


def _make_empty(folder: Path) -> None:
    folders.remove(folder)
    folder.mkdir(parents=True)
