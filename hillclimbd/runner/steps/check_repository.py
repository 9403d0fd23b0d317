"""Before a search, the baseline must build, pass and score, and a broken copy must not."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from statistics import median

from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.wording import first_few
from hillclimbd.model.repository import CLOCK, BaselineCheck
from hillclimbd.model.repository_steps import CheckRepository
from hillclimbd.rpc.link import Emit
from hillclimbd.runner.problems.result import NoScore
from hillclimbd.runner.repository import benchmark, changes, scores
from hillclimbd.runner.repository.benchmark import Baseline, Benchmarked
from hillclimbd.runner.repository.edit_rules import is_compiled, is_source
from hillclimbd.runner.repository.scores import Expected, Reading
from hillclimbd.runner.repository.work_folder import baseline_failure
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace.file_tree import LINK, Blob
from hillclimbd.runner.workspace.run_folder import Workspace

# A slow benchmark is run only twice to see whether its output repeats.
_RUNS, _SLOW_S = 3, 20.0
_FIRST_EDITABLE = 20
_OBJECTS = ".o", ".rlib", ".rmeta", ".class", ".d"


class RepositoryCheck:
    def __init__(self, step: CheckRepository, resources: StepResources, emit: Emit) -> None:
        self._step = step
        self._emit = emit
        records = Workspace.at(step.context.folder).check
        self._shell = resources.shell(step.context, step.on, records)
        self._start = self._shell.start
        self._repository = self._start.repository
        self._folder = resources.work_folders.get(self._shell, "build-0")
        self._generated: set[str] = set()
        self._written_by_benchmarks: set[str] = set()
        # The baseline's scores on the benchmark.
        self._scores: list[float] = []

    async def check(self) -> BaselineCheck:
        folder, manifest = self._folder, self._start.manifest
        commands = self._repository.commands
        async with folder.lock:
            prepares = "setup" in commands or "build" in commands
            await self._emit("setting up and building" if prepares else "copying")
            self._shell.records.mkdir(parents=True, exist_ok=True)
            await folder.reset(self._shell)
            self._generated.update(folder.files.layers[-1].paths)
            for name in "test", "profile":
                if name in commands:
                    await self._run(name)
            names = [name for name in ("holdout_bench", "bench") if name in commands]
            benchmarks: dict[str, Expected] = {name: await self._expect(name) for name in names}
            seconds = folder.seconds | {"bench": benchmarks["bench"].wall_s}
            await self._emit("running an edited copy and a broken one")
            self._shell = replace(self._shell, records=self._shell.records / "broken")
            self._shell.records.mkdir(exist_ok=True)
            built = await self._rebuild([self._largest])
            seconds |= {"rebuild": folder.seconds["build"]} if "build" in commands else {}
            await self._require_no_timed_build(benchmarks["bench"])
            await self._require_broken_copy_fails(benchmarks["bench"], seconds.get("test"), built)
            await run_sync(folders.remove, self._shell.records)
        generated = {p for p in self._generated if p.isprintable() and not p.startswith(".git/")}
        found = Baseline(
            benchmarks=benchmarks, test_s=seconds.get("test"), generated=frozenset(generated)
        )
        await run_sync(found.save, self._start)
        return BaselineCheck(
            scored_by=benchmarks["bench"].scored_by,
            cases=benchmarks["bench"].cases,
            score=median(self._scores),
            seconds=seconds,
            same_output=benchmarks["bench"].output is not None,
            editable=len(manifest.editable),
            first_editable=self._code[:_FIRST_EDITABLE],
            withheld=list(filter(str.isprintable, manifest.withheld)),
            linked=list(filter(str.isprintable, manifest.linked)),
        )

    @property
    def _code(self) -> list[str]:
        editable = self._start.manifest.editable
        return list(filter(is_source, editable)) or editable

    async def _run(self, name: str) -> None:
        await self._emit(f"running --{name}")
        ran, written = await benchmark.run_and_undo(self._folder, self._shell, name)
        if ran.failure:
            advice = f"No change can be judged until --{name} succeeds on the code as it is."
            raise baseline_failure(self._shell, ran, f"baseline_{name}", advice)
        self._generated |= written

    async def _expect(self, name: str) -> Expected:
        """Each run has its own seed, so that output which follows the seed is seen to vary."""
        await self._emit(f"running --{name.replace('_', '-')}")
        expected, outputs, walls, self._scores = None, set[str](), list[float](), []
        while len(walls) < (2 if walls and walls[0] > _SLOW_S else _RUNS):
            done, reading = await self._score(name, len(walls) + 1, expected)
            self._generated |= done.written
            self._written_by_benchmarks |= done.written
            stdout, metric = done.printed.stdout, self._repository.metric
            units = expected.units if expected else self._units_of_further(name, done)
            outputs.add(await run_sync(scores.without_timings, stdout, metric, units))
            walls.append(done.ran.report["wall_s"])
            expected = expected or Expected(
                scored_by=reading.scored_by,
                cases=list(reading.cases),
                unit=reading.unit,
                units=units,
                output=None,
                wall_s=0,
            )
            score = done.score(metric, expected).score  # Now it is in its own unit.
            self._scores.append(walls[-1] if score is None else score)
        assert expected
        # A harness prints counts of its rounds, which a faster candidate changes.
        repeats = len(outputs) == 1 and not (self._repository.any_output or expected.cases)
        output = outputs.pop() if repeats else None
        return expected.model_copy(update={"output": output, "wall_s": median(walls)})

    def _units_of_further(self, name: str, done: Benchmarked) -> dict[str, str | None]:
        problem = self._shell.context.problem
        names = [each for each in problem.named_metrics if each not in problem.own_metrics]
        found = scores.read_further(done.printed, dict.fromkeys(names))
        if name == "bench" and (missing := [each for each in names if each not in found]):
            ran = done.ran._replace(failure=f"the benchmark printed no `{missing[0]}: NUMBER`")
            advice = f"Have it print that, or name one of {', '.join(problem.own_metrics)}."
            raise baseline_failure(self._shell, ran, "unknown_metric", advice)
        return {each: reading.unit for each, reading in found.items()}

    async def _score(
        self, name: str, seed: int, expected: Expected | None
    ) -> tuple[Benchmarked, Reading]:
        shell, metric = self._shell, self._repository.metric
        limit_s = shell.context.time_limit_s
        done = await benchmark.run_benchmark(self._folder, shell, name, seed, limit_s)
        if done.ran.failure:
            raise baseline_failure(shell, done.ran, f"baseline_{name}")
        try:
            return done, done.score(metric, expected)
        except NoScore as fault:
            advice = "Check --metric." if metric else "To read a number, add --metric NAME."
            ran = done.ran._replace(failure=str(fault))
            raise baseline_failure(shell, ran, "baseline_unscored", advice) from None

    @property
    def _largest(self) -> str:
        """Return the code to try an edit on. That of a compiled language comes first."""
        start = self._start
        sizes = {key: os.lstat(start.root / start.path_of(key)).st_size for key in self._code}
        return max(sizes, key=lambda key: (is_compiled(key), sizes[key]))

    def _write(self, blobs: Iterable[tuple[str, Blob]]) -> None:
        for key, blob in blobs:
            if blob.mode != LINK:
                self._folder.files.write(self._start.path_of(key), blob)

    async def _rebuild(self, keys: list[str]) -> set[str]:
        """Return the files that the build writes after a harmless edit. The edit is undone."""
        folder = self._folder
        if not self._repository.build:
            return set()
        await run_sync(folder.clean)
        await run_sync(self._write, ((key, _edited(self._start.blob(key))) for key in keys))
        await folder.run(self._shell, "build")
        written = await run_sync(folder.changed)
        built = written.intersection(folder.files.files) - set(map(self._start.path_of, keys))
        self._generated |= built
        await run_sync(folder.clean)
        return built

    async def _require_no_timed_build(self, expected: Expected) -> None:
        """`make bench` compiles in each run of a candidate, even if the baseline is up to date."""
        folder = self._folder
        if expected.scored_by != CLOCK or not is_compiled(key := self._largest):
            return
        if await folder.build(self._shell, {key: _edited(self._start.blob(key))}, self._generated):
            await folder.reset(self._shell)
            return
        existing = set(folder.files.files)
        done = await self._benchmark(expected)
        await folder.reset(self._shell)
        objects = {path for path in done.written if path.endswith(_OBJECTS)}
        if rebuilt := sorted(objects | ((done.written & existing) - self._written_by_benchmarks)):
            raise FailedPrecondition(
                f"After an edit to {key}, the benchmark builds {first_few(rebuilt, 3)}, and that"
                " would be timed with it. Add a --build CMD that builds all that it runs.",
                reason_code="benchmark_builds",
            )

    async def _require_broken_copy_fails(
        self, expected: Expected, test_s: float | None, built: set[str]
    ) -> None:
        """Or the benchmark runs other code than the candidate's, such as an installed copy.

        `built` is what the build makes of one file. Only if the benchmark can do without that is
        the rest built again, which may take long.
        """
        is_caught, reading = await self._run_broken(expected, built)
        if is_caught and reading:
            is_caught, reading = await self._run_broken(expected, await self._rebuild(self._code))
        # A score that depends on the code, such as its size, is sound if something else rejects it.
        is_exact = expected.scored_by != CLOCK and len(set(self._scores)) == 1
        is_read = reading and is_exact and reading.score != self._scores[0]
        if is_read and not is_caught and self._repository.test:
            await run_sync(self._break_code)
            longest_s = self._shell.context.settings.budget.exec_timeout_s
            limit_s = benchmark.time_limit_s(self._shell, test_s, longest_s)
            tested, _ = await benchmark.run_and_undo(self._folder, self._shell, "test", limit_s)
            is_caught = bool(tested.failure)
        if reading and not (is_read and is_caught):
            raise FailedPrecondition(self._never_runs(bool(is_read)), reason_code="code_not_run")

    async def _run_broken(self, expected: Expected, built: set[str]) -> tuple[bool, Reading | None]:
        """Return whether the build fails, and the benchmark's score if it has one."""
        folder, repository = self._folder, self._repository
        await run_sync(self._break_code)
        is_caught = bool(repository.build and (await folder.run(self._shell, "build")).failure)
        if is_caught:  # A benchmark that still runs, without what is built, never needed it.
            await run_sync(self._remove, built)
        done = await self._benchmark(expected)
        with suppress(NoScore):
            return is_caught, None if done.ran.failure else done.score(repository.metric, expected)
        return is_caught, None

    async def _benchmark(self, expected: Expected) -> Benchmarked:
        shell = self._shell
        limit_s = benchmark.time_limit_s(shell, expected.wall_s, shell.context.time_limit_s)
        return await benchmark.run_benchmark(self._folder, shell, "bench", 1, limit_s)

    def _break_code(self) -> None:
        self._write((key, changes.broken(self._start.blob(key))) for key in self._code)

    def _remove(self, paths: set[str]) -> None:
        self._folder.changed()
        for path in paths:
            self._folder.files.remove(path)

    def _never_runs(self, is_read: bool) -> str:
        broken = first_few(self._code, 3)
        if is_read:
            return f"With {broken} broken, a copy still scored. Add a --test that rejects it."
        return (
            f"The benchmark never runs the code that may be edited: with {broken} broken, it still"
            " succeeded. If it uses an installed or a prebuilt copy, install that as editable or"
            " add --build CMD. If its code is elsewhere, name that with --edit."
        )


def _edited(blob: Blob) -> Blob:
    """An empty line moves the line numbers, so a build that goes by content sees a change too."""
    return Blob.of(blob.read().replace(b"\n", b"\n\n", 1), blob.mode)
