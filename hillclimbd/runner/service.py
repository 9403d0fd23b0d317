"""The steps, as a runner answers them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync

from hillclimbd.agents.logins import Logins
from hillclimbd.model import cluster, comparison, hooks, shelf, steps
from hillclimbd.model.base import Model
from hillclimbd.model.calls import Call, Done
from hillclimbd.model.outcomes import AttemptOutcome, Measurement
from hillclimbd.process.messages import HOLD, RELEASE
from hillclimbd.process.spawner import Spawner
from hillclimbd.rpc import Emit, Methods
from hillclimbd.runner import (
    attempt,
    doctor,
    lifecycle,
    linked_files,
    platform,
    project,
    publishing,
    replicate,
    runtimes,
    submission,
    suites,
    timing,
    tuner,
    viewing,
)
from hillclimbd.runner.cluster.service import Clusters
from hillclimbd.runner.confinement import Confinement
from hillclimbd.runner.hooks import Hooks
from hillclimbd.runner.tools import install_tools
from hillclimbd.runner.vault import Vault


class Runner:
    """Work on files goes to threads, so that a slow disk delays no other step."""

    def __init__(self, spawner: Spawner, state: Path, private: Path) -> None:
        self._spawner = spawner
        self._state = state
        self._vault = Vault(private)
        self._confinement = Confinement(state, spawner.temp_root)
        self._equipment = attempt.Equipment(
            spawner,
            self._confinement,
            self._vault,
            Logins(private / "logins"),
            install_tools(private / "tools"),
        )
        # By their tokens.
        self._calls: dict[str, attempt.Call] = {}
        self._runtimes = runtimes.Runtimes(spawner)
        self._clusters = Clusters(self._vault, self._confinement)
        self._hooks = Hooks(spawner, self._confinement, self._vault)

    def methods(self) -> Methods:
        methods = Methods()
        blocking: dict[type[Call[Any]], Callable[[Any], Model | None]] = {
            steps.Load: submission.load,
            steps.Revise: partial(submission.revise, self._vault),
            steps.Create: partial(lifecycle.create, self._vault, self._state),
            steps.Open: partial(lifecycle.reopen, self._vault),
            steps.Close: lambda step: self._vault.close(step.run_id),
            steps.Remove: partial(lifecycle.remove, self._vault),
            steps.FetchReceipts: self._fetch_receipts,
            steps.Examine: doctor.examine,
            steps.Plant: lifecycle.plant,
            steps.Propose: tuner.propose,
            steps.Publish: publishing.publish,
            steps.ReadCode: viewing.read_code,
            steps.ReadLogs: viewing.read_logs,
            hooks.Inspect: platform.inspect,
            hooks.FindRuntime: lifecycle.find_runtime,
            shelf.ListProblems: project.list_problems,
            shelf.FetchProblem: project.fetch_problem,
            shelf.ReadSuite: suites.read_suite,
        }
        for step, function in blocking.items():
            methods.add(step, partial(_in_thread, function))
        methods.add(steps.Ping, _pong)
        methods.add(steps.Attempt, self._attempt)
        methods.add(steps.HoldClock, self._hold_clock)
        methods.add(steps.Replicate, self._replicate)
        methods.add(comparison.TimeCommand, partial(timing.time_command, self._spawner))
        methods.add(hooks.DescribeInterface, self._hooks.describe)
        methods.add(hooks.CheckInterface, self._hooks.check)
        methods.add(hooks.Draw, self._hooks.draw)
        methods.add(hooks.Notify, self._hooks.notify)
        methods.add_stream(steps.BuildRuntime, self._build_runtime)
        methods.add(cluster.SurveyCluster, self._clusters.survey)
        methods.add_stream(cluster.JoinCluster, self._clusters.join)
        methods.add_stream(cluster.RemoteReplicate, self._remote_replicate)
        return methods

    async def _attempt(self, step: steps.Attempt) -> AttemptOutcome:
        if receipt := self._vault.receipt(step.site.run_id, step):
            return receipt
        call = self._calls[step.try_token] = attempt.Call(step, self._equipment)
        try:
            return await call.make()
        finally:
            del self._calls[step.try_token]

    async def _hold_clock(self, step: steps.HoldClock) -> Done:
        if call := self._calls.get(step.try_token):
            call.intercom.send(HOLD if step.held else RELEASE)
        return Done()

    def _fetch_receipts(self, step: steps.FetchReceipts) -> steps.Receipts:
        return steps.Receipts(outcomes=[self._vault.receipt(step.run_id, c) for c in step.calls])

    async def _replicate(self, step: steps.Replicate) -> Measurement:
        for call in list(self._calls.values()) if step.split == "try" else ():
            if _candidate_of(call.step) == _candidate_of(step):
                await run_sync(call.check_try)
        environment = self._vault.environment(step.site.run_id)
        measuring = replicate.Measuring(step, environment, self._confinement)
        measured = await measuring.measure(self._spawner)
        await _require_same_data(step)
        return measured

    async def _remote_replicate(self, step: cluster.RemoteReplicate, emit: Emit) -> cluster.Visited:
        visited = await self._clusters.replicate(step, emit)
        await _require_same_data(step)
        return visited

    async def _build_runtime(self, step: steps.BuildRuntime, emit: Emit) -> Done:
        if step.environment is None:
            environment = self._vault.environment(step.site.run_id)
        else:
            environment = await run_sync(
                lifecycle.environment_at_rest, self._vault, step.site, step.environment
            )
        await self._runtimes.build(step, environment, emit)
        return Done()


async def _require_same_data(step: steps.Assignment) -> None:
    """A score from changed data is dropped. Runs that may make a leader are always checked."""
    if linked_files.uses_files_in_place(step.site.folder):
        thorough = step.split == "confirm" or not step.site.problem.measures_again
        await run_sync(linked_files.require_unchanged, step.site.folder, thorough)


def _candidate_of(step: steps.Attempt | steps.Replicate) -> tuple[str, str, str]:
    return step.site.run_id, step.search, step.candidate


async def _pong(_step: steps.Ping) -> Done:
    return Done()


async def _in_thread(function: Callable[[Any], Model | None], step: Call[Any]) -> Model:
    return await run_sync(function, step) or Done()
