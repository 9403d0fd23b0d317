"""RPC handlers for runs. `session` registers each public method."""

import json
from collections.abc import Mapping
from functools import partial

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition, PermissionDenied
from hillclimb_client.protocol.replies import Comparison, Verification
from hillclimbd.daemon.api import requests, streaming
from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.api.candidates import CandidateReader
from hillclimbd.daemon.api.run_names import find_run
from hillclimbd.daemon.engine.compare import Commands, Sampling, compare_solutions
from hillclimbd.daemon.engine.repository_preview import preview
from hillclimbd.daemon.engine.runtime_build import build_for_client
from hillclimbd.daemon.engine.verify import verify
from hillclimbd.daemon.runs import removal, status, summit
from hillclimbd.daemon.runs.admission import Admission
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.hooks import DrawPlot, FindRuntime, Picture
from hillclimbd.model.repository import BROKEN_COPY, WORKING_TREE
from hillclimbd.model.rpc_calls import Done
from hillclimbd.model.status import RunStatus, Tried
from hillclimbd.model.steps import Load
from hillclimbd.rpc.link import Emit

# A follower gets a busy run's status this often at most.
_STATUS_PAUSE_S = 0.1
_COMPARE_BUDGET_S = 30.0


class RunMethods:
    def __init__(self, peer: Peer, registry: Registry) -> None:
        self._peer = peer
        self._user = peer.user
        self._registry = registry
        self._services = registry.services
        self._admission = Admission(registry)

    def _find(self, call: requests.OfRun) -> RunEntry:
        return find_run(self._registry, self._peer, call.run)

    def _sender(self, command: str) -> StepSender:
        return StepSender.for_command(self._services, self._user, command)

    def _started(self, entry: RunEntry, warnings: list[str]) -> requests.StartedRun:
        return requests.StartedRun(**dict(self._registry.status(entry)), warnings=warnings)

    async def submit(self, call: requests.Submit) -> requests.StartedRun:
        load = _load(call, call.seeds, searching=True)
        entry, warnings = await self._admission.submit(
            self._user, load, call.name, call.queue, call.umask, call.study
        )
        return self._started(entry, warnings)

    async def dry_run(self, call: requests.DryRun, emit: Emit) -> requests.Preview:
        load = _load(call, call.seeds, searching=True)
        load = load.model_copy(update={"needs_agents": call.needs_agents})
        plan, forecast, warnings = await self._admission.examine(self._user, load)
        baseline = (
            await preview(self._sender("dry-run"), load, plan, emit) if call.repository else None
        )
        return requests.Preview(
            baseline=baseline,
            problem=plan.problem,
            source=plan.source,
            settings=plan.settings,
            sources=plan.sources,
            payers=status.payers(plan.routes),
            forecast=forecast.arithmetic(),
            warnings=warnings,
        )

    async def _environment_for(self, entry: RunEntry, offered: dict[str, str]) -> dict[str, str]:
        """An admin's keys must not reach the owner's processes."""
        if entry.uid == self._user.uid:
            return offered
        return (await run_sync(self._services.runners.accounts.look_up, entry.uid)).environment

    async def resume(self, call: requests.Resume) -> requests.StartedRun:
        entry = self._find(call)
        environment, warnings = await self._environment_for(entry, call.environment), []
        if not (by_owner := entry.uid == self._user.uid):
            _require_only_limits(call.settings)  # Or an admin's commands would run as the owner.
            warnings.append(
                f"The run goes on without the variables of {entry.owner.name}'s shell. Only their"
                " own `resume` can bring those back."
            )
        warnings += await self._admission.resume(
            entry, call.settings, call.budget, environment, call.queue, by_owner
        )
        return self._started(entry, warnings)

    async def change(self, call: requests.Set) -> requests.StartedRun:
        entry = self._find(call)
        warnings = await self._admission.change(entry, call.settings)
        return self._started(entry, warnings)

    async def verify(self, call: requests.Verify, emit: Emit) -> Verification:
        load = _load(call, [call.solution] if call.solution else [], searching=False)
        return await verify(self._sender("verify"), load, call.repeat, call.holdout, emit)

    async def compare(self, call: requests.Compare, emit: Emit) -> Comparison:
        sampling = Sampling(call.pairs, call.budget or _COMPARE_BUDGET_S, emit)
        if call.b and not (call.problem or call.revisions):
            both, cpus = (call.a, call.b), call.cpus or 1
            timed = Commands(self._sender("compare"), both, call.project, call.environment, cpus)
            return await timed.compare(sampling, call.together)
        width = {"concurrency.solution_cpus": call.cpus} if call.cpus else {}
        asked = call.model_copy(update={"settings": call.settings | width})
        seeds = [call.a, call.b or WORKING_TREE] + [BROKEN_COPY] * call.revisions
        load = _load(asked, seeds, searching=False)
        return await compare_solutions(self._sender("compare"), load, sampling, call.together)

    async def summit(self, call: requests.Summit) -> requests.Chosen:
        like, *entries = (find_run(self._registry, self._peer, r) for r in (call.like, *call.runs))
        run_id, left_out = summit.choose_run(self._registry, entries, like)
        return requests.Chosen(run_id=run_id, left_out=left_out)

    async def stop(self, call: requests.Stop) -> requests.Runs:
        if call.all:
            own, busy = self._registry.of_user(self._user.uid), self._registry.busy
            entries = [each for each in own if each.live or each.timer or each.run_id in busy]
        else:
            entries = [self._find(call)]
        await self._registry.stop(entries, self._user.name, call.graceful)
        if not call.graceful:
            for entry in entries:
                await entry.at_rest()
        return requests.Runs(runs=self._registry.statuses(entries))

    async def remove(self, call: requests.Remove) -> requests.Removed:
        entry = self._find(call)
        bests = [each.best for each in self._registry.status(entry).searches if each.best]
        folders = (each.path for best in bests for each in (best, best.record) if each)
        kept = list(dict.fromkeys(folders))
        await removal.remove(self._registry, entry, keep_best=not call.best)
        return requests.Removed(run_id=entry.run_id, kept=[] if call.best else kept)

    async def wait(self, call: requests.Wait) -> RunStatus:
        entry = self._find(call)
        await entry.at_rest()
        return self._registry.status(entry)

    async def status(self, call: requests.GetStatus) -> RunStatus:
        return self._registry.status(self._find(call))

    async def list_runs(self, call: requests.List, emit: Emit) -> requests.Runs:
        registry, uid = self._registry, None if call.all else self._user.uid
        if call.all:
            self._peer.require_admin("list everyone's runs")

        def runs() -> requests.Runs:
            return requests.Runs(runs=registry.statuses(registry.of_user(uid)))

        if call.follow:
            await streaming.follow(runs, registry.changed[uid], emit)
        return runs()

    async def events(self, call: requests.Events, emit: Emit) -> RunStatus:
        """Each follower reads the journal at its own pace, so a slow one delays nobody."""
        entry, after = self._find(call), call.after
        with self._registry.reading(entry) as journal:
            while True:
                run = entry.live
                seen = run.changed.count if run else 0
                while lines := journal.lines(after):
                    await emit({"events": [json.loads(line.body) for line in lines]})
                    after = lines[-1].seq
                if not (call.follow and run):
                    return self._registry.status(entry)
                if call.status:
                    await emit({"status": self._registry.status(entry).model_dump()})
                    await anyio.sleep(_STATUS_PAUSE_S)
                await run.changed.wait(seen)

    async def show(self, call: requests.Show) -> requests.Shown:
        return await CandidateReader(self._registry, self._find(call), call.candidate).show()

    async def export(self, call: requests.ExportCandidate) -> requests.Exported:
        return await CandidateReader(self._registry, self._find(call), call.candidate).export()

    async def diff(self, call: requests.Diff) -> requests.Diffed:
        reader = partial(CandidateReader, self._registry, self._find(call))
        after = reader(call.b or call.a or "best")
        start = f"{after.search}/{after.parent if call.a else 'c000'}"
        before = reader(call.a if call.a and call.b else start)
        return await before.diff(after, call.for_commit)

    async def setup(self, call: requests.FetchSetup) -> requests.Setup:
        spec, state = self._registry.run_state(self._find(call))
        return requests.Setup(
            problem=state.context.problem,
            description=spec.brief.description,
            settings=state.context.settings,
            platform=state.setup.platform if state.setup else None,
            packages=state.setup.packages if state.setup else [],
        )

    async def plot(self, call: requests.Plot, emit: Emit) -> Picture:
        entry = self._find(call)
        context = self._registry.run_state(entry)[1].context
        best = self._registry.status(entry).best
        if not (context.problem.plot and best):
            return Picture(png=None)
        environment = await self._environment_for(entry, call.environment)
        sender = StepSender.for_command(self._services, entry.owner, "plot")
        # It gets a runtime of its own, so that no solution comes to depend on Matplotlib.
        packages = [*context.problem.packages, "matplotlib"]
        problem = context.problem.model_copy(update={"packages": packages})
        context = context.model_copy(update={"problem": problem})
        python, is_built = await sender.send(FindRuntime(context=context, environment=environment))
        context = context.model_copy(update={"python": python})
        if not is_built:
            await build_for_client(sender, context, emit, environment)
        step = partial(DrawPlot, context=context, search=best.search, environment=environment)
        return await sender.run_chore("drawing", lambda on: step(on=on))

    async def logs(self, call: requests.StreamLogs, emit: Emit) -> Done:
        reader = CandidateReader(self._registry, self._find(call), call.candidate)
        await reader.stream_logs(emit, call.follow)
        return Done()

    async def try_solution(self, call: requests.Try) -> Tried:
        if score := self._services.tries.get((self._user.uid, call.token)):
            return await score()
        raise FailedPrecondition(
            "This attempt has ended. Use `hillclimb verify` instead.", reason_code="attempt_ended"
        )


def _require_only_limits(settings: Mapping[str, object]) -> None:
    if others := [key for key in settings if key.split(".")[0] not in ("budget", "concurrency")]:
        raise PermissionDenied(
            f"Only its owner may change {others[0]} of a run. You may change budget.* and"
            " concurrency.parallel_agents or .parallel_replicates."
        )


def _load(call: requests.OfProblem | requests.Compare, seeds: list[str], searching: bool) -> Load:
    is_repository = isinstance(call, requests.Submission) and call.repository
    return Load(
        kind="repository" if is_repository else "problem" if call.problem else "revisions",
        project=call.project,
        problem=call.problem or ".",
        settings=call.settings,
        seeds=seeds,
        environment=call.environment,
        searching=searching,
    )
