"""The table from each step to its handler."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model import (
    cluster,
    comparison,
    extension_steps,
    hooks,
    project_steps,
    repository_steps,
    steps,
)
from hillclimbd.model.outcomes import AttemptOutcome, Measurement
from hillclimbd.model.repository import BaselineCheck
from hillclimbd.model.rpc_calls import Call
from hillclimbd.rpc.link import Emit, Methods
from hillclimbd.runner.cluster.service import Clusters
from hillclimbd.runner.sandbox.messages import HOLD, RELEASE
from hillclimbd.runner.sandbox.spawner import Spawner
from hillclimbd.runner.steps import (
    add_candidate,
    attempt,
    create_run,
    describe_platform,
    doctor,
    find_changes,
    propose_values,
    publish,
    read_candidate,
    replicate,
    repository_attempt,
    repository_replicate,
    review,
    time_command,
)
from hillclimbd.runner.steps.agent_call import AgentCallStep
from hillclimbd.runner.steps.check_repository import RepositoryCheck
from hillclimbd.runner.steps.extension_hosts import ExtensionHosts
from hillclimbd.runner.steps.hooks import check_interface, describe_interface, draw_plot, notify
from hillclimbd.runner.steps.repository_replicate import RepositoryReplicate
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.submission import checks, project, suites
from hillclimbd.runner.workspace import linked_files, runtimes


class Runner:
    """Work on files goes to threads, so that a slow disk delays no other step."""

    def __init__(self, spawner: Spawner, state: Path, private: Path) -> None:
        self._state = state
        self._resources = resources = StepResources(spawner, state, private)
        self._private_state = resources.private_state
        # The agent calls in progress, by try token.
        self._calls: dict[str, AgentCallStep] = {}
        self.extensions = ExtensionHosts(resources)
        self._runtimes = runtimes.Runtimes(spawner)
        self._clusters = Clusters(resources.private_state, resources.confinement)

    def methods(self) -> Methods:
        methods, resources = Methods(), self._resources
        blocking: dict[type[Call[Any]], Callable[[Any], object]] = {
            steps.Load: checks.load,
            steps.Revise: partial(checks.revise, self._private_state),
            steps.Create: partial(create_run.create, self._private_state, self._state),
            steps.RemoveRun: partial(create_run.remove, self._private_state),
            steps.FetchReceipts: self._fetch_receipts,
            steps.CheckHealth: doctor.examine,
            steps.CopyStartingPoint: create_run.copy_starting_point,
            steps.ReadAddition: add_candidate.read_addition,
            steps.FindChanges: find_changes.find_changes,
            steps.Export: publish.export,
            steps.Propose: propose_values.propose,
            steps.Publish: publish.publish,
            steps.ReadCode: read_candidate.read_code,
            steps.ReadLogs: read_candidate.read_logs,
            steps.ReadDiff: read_candidate.read_diff,
            repository_steps.Trim: repository_replicate.trim,
            repository_steps.RemoveWorkFolders: create_run.remove_work_folders,
            hooks.Inspect: describe_platform.inspect,
            hooks.FindRuntime: create_run.find_runtime,
            project_steps.ListProblems: project.list_problems,
            project_steps.ListChoices: project.list_choices,
            project_steps.FetchProblem: project.fetch_problem,
            project_steps.FetchTemplates: project.fetch_templates,
            project_steps.ReadSuite: suites.read_suite,
        }
        for step, function in blocking.items():
            methods.add(step, partial(_in_thread, function))
        methods.add(steps.Ping, _pong)
        methods.add(steps.Open, self._open)
        methods.add(steps.Close, self._close)
        methods.add(extension_steps.Choose, self.extensions.choose)
        methods.add(extension_steps.Render, self.extensions.render)
        methods.add(steps.Attempt, self._attempt)
        methods.add(steps.HoldClock, self._hold_clock)
        methods.add(steps.Replicate, self._replicate)
        methods.add(repository_steps.Build, self._build)
        methods.add(repository_steps.KeepTry, self._keep_try)
        methods.add_stream(repository_steps.CheckRepository, self._check_repository)
        methods.add(comparison.TimeCommand, partial(time_command.time_command, resources.spawner))
        methods.add(hooks.DescribeInterface, partial(describe_interface, resources))
        methods.add(hooks.CheckInterface, partial(check_interface, resources))
        methods.add(hooks.DrawPlot, partial(draw_plot, resources))
        methods.add(hooks.Notify, partial(notify, resources))
        methods.add_stream(steps.BuildRuntime, self._build_runtime)
        methods.add(cluster.DescribeCluster, self._clusters.describe)
        methods.add_stream(cluster.JoinCluster, self._clusters.join)
        methods.add_stream(cluster.RemoteReplicate, self._remote_replicate)
        return methods

    async def _attempt(self, step: steps.Attempt) -> AttemptOutcome:
        if receipt := self._private_state.receipt(step.context.run_id, step):
            return receipt
        call = self._calls[step.try_token] = _agent_call(step, self._resources)
        try:
            return await call.make()
        finally:
            del self._calls[step.try_token]

    async def _hold_clock(self, step: steps.HoldClock) -> None:
        if call := self._calls.get(step.try_token):
            call.channel.send(HOLD if step.held else RELEASE)

    async def _keep_try(self, step: repository_steps.KeepTry) -> None:
        if not isinstance(
            call := self._calls.get(step.try_token), repository_attempt.WorkTreeAttempt
        ):
            raise FailedPrecondition("There is no work tree to score.")
        await call.keep_try()

    async def _build(self, step: repository_steps.Build) -> None:
        await RepositoryReplicate(step, self._resources).build()

    async def _check_repository(
        self, step: repository_steps.CheckRepository, emit: Emit
    ) -> BaselineCheck:
        return await RepositoryCheck(step, self._resources, emit).check()

    async def _open(self, step: steps.Open) -> bool:
        await self.extensions.close(step.context.run_id)
        return await run_sync(create_run.reopen, self._private_state, step)

    async def _close(self, step: steps.Close) -> None:
        await self.extensions.close(step.run_id)
        self._resources.work_folders.forget(step.run_id)
        await run_sync(create_run.close, self._private_state, step)

    def _fetch_receipts(self, step: steps.FetchReceipts) -> list[AttemptOutcome | None]:
        return [self._private_state.receipt(step.run_id, call) for call in step.calls]

    async def _replicate(self, step: steps.Replicate) -> Measurement:
        for call in list(self._calls.values()) if step.split == "try" else ():
            if _candidate_of(call.step) == _candidate_of(step):
                await call.check_try()
        if step.context.problem.repository:
            measured = await RepositoryReplicate(step, self._resources).measure()
        else:
            environment = self._private_state.environment(step.context.run_id)
            measuring = replicate.ReplicateStep(step, environment, self._resources.confinement)
            measured = await measuring.measure(self._resources.spawner)
        await _require_same_data(step)
        return measured

    async def _remote_replicate(
        self, step: cluster.RemoteReplicate, emit: Emit
    ) -> Measurement | None:
        result = await self._clusters.replicate(step, emit)
        await _require_same_data(step)
        return result

    async def _build_runtime(self, step: steps.BuildRuntime, emit: Emit) -> None:
        if step.environment is None:
            environment = self._private_state.environment(step.context.run_id)
        else:
            environment = await run_sync(
                create_run.environment_at_rest, self._private_state, step.context, step.environment
            )
        await self._runtimes.build(step, environment, emit)


def _agent_call(step: steps.Attempt, resources: StepResources) -> AgentCallStep:
    if step.operator == "review":
        return review.ReviewStep(step, resources)
    if step.context.problem.repository:
        return repository_attempt.attempt_for(step, resources)
    return attempt.AttemptStep(step, resources)


async def _require_same_data(step: steps.Assignment) -> None:
    """A score from changed data is dropped. Runs that may make a leader are always checked."""
    if linked_files.uses_files_in_place(step.context.folder):
        problem = step.context.problem
        # A repository has many short pairs, and its data may be a million files.
        thorough = not problem.repository and (
            step.split == "confirm" or not problem.measures_again
        )
        await run_sync(linked_files.require_unchanged, step.context.folder, thorough)


def _candidate_of(step: steps.Attempt | steps.Replicate) -> tuple[str, str, str]:
    return step.context.run_id, step.search, step.candidate


async def _pong(_step: steps.Ping) -> None:
    """The reply itself shows that the runner answers."""


async def _in_thread(function: Callable[[Any], object], step: Call[Any]) -> object:
    return await run_sync(function, step)
