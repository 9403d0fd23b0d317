"""Before a search, the baseline must build, pass and score, and a broken copy must not."""

import os
import re
import stat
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
from hillclimbd.runner.repository import benchmark, scores
from hillclimbd.runner.repository.benchmark import Baseline, Benchmarked
from hillclimbd.runner.repository.edit_rules import is_source
from hillclimbd.runner.repository.scores import Expected, Reading
from hillclimbd.runner.repository.work_folder import baseline_failure
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace.file_tree import EXECUTABLE, FILE, Blob
from hillclimbd.runner.workspace.run_folder import Workspace

# A slow benchmark is run only twice to see whether its output repeats.
_RUNS, _SLOW_S = 3, 20.0
_BROKEN = b")( hillclimb broke this file, to see that the benchmark runs it\n"
_FIRST_EDITABLE = 20
_DEPENDENCY = re.compile(r"(^|/)(\.git|node_modules|site-packages)/")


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
            if self._step.rebuild and "build" in commands:
                seconds["rebuild"] = await self._time_rebuild()
            await self._emit("running a broken copy")
            await self._require_broken_copy_fails(benchmarks["bench"], seconds.get("test"))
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
            stdout, metric = done.printed.stdout, self._repository.metric
            outputs.add(await run_sync(scores.without_timings, stdout, metric))
            walls.append(done.ran.report["wall_s"])
            self._scores.append(walls[-1] if reading.score is None else reading.score)
            expected = expected or Expected(
                scored_by=reading.scored_by,
                cases=list(reading.cases),
                unit=reading.unit,
                output=None,
                wall_s=0,
            )
        assert expected
        # A harness prints counts of its rounds, which a faster candidate changes.
        repeats = len(outputs) == 1 and not (self._repository.any_output or expected.cases)
        output = outputs.pop() if repeats else None
        return expected.model_copy(update={"output": output, "wall_s": median(walls)})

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

    async def _time_rebuild(self) -> float:
        start, files = self._start, self._folder.files
        key = max(self._code, key=lambda each: os.lstat(start.root / start.path_of(each)).st_size)
        await run_sync(lambda: files.write(start.path_of(key), start.blob(key)))
        ran = await self._folder.run(self._shell, "build")
        await run_sync(self._folder.clean)
        return ran.report["wall_s"]

    async def _require_broken_copy_fails(self, expected: Expected, test_s: float | None) -> None:
        """Or the benchmark runs other code than the candidate's, such as an installed copy."""
        repository, folder, metric = self._repository, self._folder, self._repository.metric
        shell = replace(self._shell, records=self._shell.records / "broken")
        shell.records.mkdir(exist_ok=True)
        limit_s = benchmark.time_limit_s(shell, expected.wall_s, shell.context.time_limit_s)
        await run_sync(self._break_code)
        is_caught = bool(repository.build and (await folder.run(shell, "build")).failure)
        if is_caught:  # A benchmark that still runs, without what was built, never needed it.
            await run_sync(self._remove_built_files)
        done, reading = await benchmark.run_benchmark(folder, shell, "bench", 1, limit_s), None
        with suppress(NoScore):
            reading = None if done.ran.failure else done.score(metric, expected)
        # A score that depends on the code, such as its size, is sound if something else rejects it.
        is_exact = expected.scored_by != CLOCK and len(set(self._scores)) == 1
        is_read = reading and is_exact and reading.score != self._scores[0]
        if is_read and not is_caught and repository.test:
            await run_sync(self._break_code)
            longest_s = shell.context.settings.budget.exec_timeout_s
            limit_s = benchmark.time_limit_s(shell, test_s, longest_s)
            tested, _ = await benchmark.run_and_undo(folder, shell, "test", limit_s)
            is_caught = bool(tested.failure)
        await run_sync(folders.remove, shell.records)
        if reading and not (is_read and is_caught):
            raise FailedPrecondition(self._never_runs(bool(is_read)), reason_code="code_not_run")

    def _break_code(self) -> None:
        for key in self._code:
            path = self._start.path_of(key)
            if not os.path.islink(whole := self._start.root / path):
                mode = EXECUTABLE if whole.stat().st_mode & stat.S_IXUSR else FILE
                self._folder.files.write(path, Blob.of(_BROKEN, mode))

    def _remove_built_files(self) -> None:
        self._folder.changed()
        kept = {*self._start.files, *self._start.manifest.linked}
        for path in self._folder.files.files:
            if not (path in kept or _DEPENDENCY.search(path)):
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
