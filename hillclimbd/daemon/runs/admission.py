"""Checks `submit`, `resume` and `set` against the limits before anything is spent."""

import itertools
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, nullcontext, suppress
from typing import Any

import anyio

from hillclimb_client.protocol import errors
from hillclimb_client.protocol.replies import ACTIVE_STATES
from hillclimbd.daemon.cluster.check import check_cluster
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.daemon.scheduler.forecast import Forecast, Remote
from hillclimbd.daemon.search.state import RunState
from hillclimbd.daemon.search.stop_conditions import broken_problem, budget_spent
from hillclimbd.model.events import StateChanged
from hillclimbd.model.problem import Problem
from hillclimbd.model.routes import all_direct
from hillclimbd.model.run import InStudy, RunContext, RunSpec, User
from hillclimbd.model.settings import Needs, RunSettings
from hillclimbd.model.steps import Create, FindChanges, Load, Open, Plan, RemoveRun, Revise, Revised
from hillclimbd.model.validation import validate
from hillclimbd.model.visible_gpus import VisibleGpus, visible_gpus
from hillclimbd.strategies import SettingsWithStrategies

_THROTTLED_FROM = 23


class Admission:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._services = registry.services

    async def examine(self, user: User, load: Load) -> tuple[Plan, Forecast, list[str]]:
        """Return what a submission would run, what it would get, and the warnings about it."""
        plan = await self._services.runners.call(user.uid, load)
        gpus = visible_gpus(load.environment)
        forecast, warnings = await self._check(
            user, plan, plan.problem, gpus, plan.project, load.environment
        )
        leased = self._services.scheduler.allocator.memory_and_gpus.gpus
        if leased and gpus and not plan.settings.concurrency.solution_gpus:
            warnings.append(
                "Verifiers will see no GPU, although CUDA_VISIBLE_DEVICES is set: the daemon leases"
                " the GPUs. Ask for some with --solution-gpus."
            )
        return plan, forecast, warnings

    async def submit(
        self,
        user: User,
        load: Load,
        name: str | None,
        queue: bool,
        umask: int,
        study: InStudy | None,
    ) -> tuple[RunEntry, list[str]]:
        """Return the new run and the warnings about it."""
        plan, _, warnings = await self.examine(user, load)
        name = name or plan.problem.id
        # A client that hangs up now must not leave a folder without a run.
        with anyio.CancelScope(shield=True):
            for run_id in self._free_ids(name):
                step = Create(run_id=run_id, plan=plan, environment=load.environment, umask=umask)
                with self._registry.reserving_place(user, run_id, queue) as undo:
                    async with self._registry.cleanup.guarding(user.uid, run_id):
                        created = await self._services.runners.call(user.uid, step)
                        if created.folder:
                            spec = self._spec(plan, step.context(created), user, name, study)
                            await self._launch(spec, created.runtime_ready)
                            undo.pop_all()
                            break
        return self._registry.entries[run_id], warnings + created.warnings

    def _spec(
        self, plan: Plan, context: RunContext, user: User, name: str, study: InStudy | None
    ) -> RunSpec:
        learning = context.settings.learning
        return RunSpec(
            context=context,
            name=name,
            owner=user,
            created_at=time.time(),
            number=self._registry.next_number(),
            brief=plan.brief,
            seed_count=len(plan.seeds),
            lessons=self._registry.lessons_for(user.uid, context)
            if learning.enabled and learning.inherit
            else [],
            bans=self._registry.bans_for(user.uid, context) if learning.enabled else [],
            study=study,
        )

    async def _launch(self, spec: RunSpec, runtime_ready: bool) -> None:
        """A submission that is refused leaves no folder, and no journal for a restart to find."""
        journals = self._registry.journals
        try:
            with ExitStack() as undo:
                undo.callback(journals.remove, journals.path_of(spec))
                journal = undo.enter_context(closing(journals.create(spec)))
                self._registry.activate(Run(spec, journal, RunState(spec)), runtime_ready)
                undo.pop_all()
        except Exception:
            with suppress(errors.HillclimbError):
                removal = RemoveRun(context=spec.context, keep_best=False)
                await self._services.runners.call(spec.owner.uid, removal)
            raise

    async def resume(
        self,
        entry: RunEntry,
        changes: Mapping[str, Any],
        more_time_s: float | None,
        environment: dict[str, str],
        queue: bool,
        by_owner: bool,
    ) -> list[str]:
        """For anyone but its owner, the run keeps its agents, models, servers and GPUs."""
        await self._registry.until_available(entry)
        if entry.live:
            raise errors.FailedPrecondition(
                f"Run {entry.run_id} is already active. `hillclimb set` changes its settings."
            )
        runners, user = self._services.runners, entry.owner
        with self._registry.reserving_place(user, entry.run_id, queue) as undo:
            journal = self._registry.open_journal(entry)
            undo.callback(journal.close)
            run = await Run.replayed(journal)
            if reason := broken_problem(run.state):
                raise errors.FailedPrecondition(reason.text, reason_code=reason.code)
            if more_time_s is not None:
                changes = {**changes, "budget.total_s": run.clock.elapsed_s + more_time_s}
            offered = environment if by_owner else None
            revise = Revise(context=run.context, settings=dict(changes), environment=offered)
            revised = await runners.call(user.uid, revise)
            gpus = visible_gpus(environment) if by_owner else run.context.visible_gpus
            _require_budget(run, revised.settings)
            _, warnings = await self._check(
                user, revised, run.context.problem, gpus, run.context.project, environment
            )
            compare = FindChanges(
                context=run.context,
                environment=environment,
                since=run.spec.created_at,
                search=run.state.leading_search,
            )
            warnings += await runners.call(user.uid, compare) if by_owner else []
            with anyio.CancelScope(shield=True):
                await self._relaunch(run, revised, gpus, environment)
                undo.pop_all()
        return warnings

    async def _relaunch(
        self, run: Run, revised: Revised, gpus: VisibleGpus, environment: dict[str, str]
    ) -> None:
        # A run that its journal shows as active keeps its stored environment, even on failure.
        keeps_environment = run.state.state in ACTIVE_STATES or run.state.resume_at
        changed = {"settings": revised.settings, "routes": revised.routes}
        context = run.context.model_copy(update=changed)
        step = Open(context=context, environment=environment, env_values=revised.env_values)
        cleanup = self._registry.cleanup
        async with nullcontext() if keeps_environment else cleanup.guarding(run.uid, run.id):
            runtime_ready = await self._services.runners.call(run.uid, step)
            if halt := run.state.halt:  # A full disk kept its end out of the journal.
                why, code = halt.reason, halt.reason_code
                run.record(StateChanged(state=halt.state, reason=why, reason_code=code))
            run.change_settings(revised.settings, revised.routes, gpus, reopens=True)
            self._registry.activate(run, runtime_ready)

    async def change(self, entry: RunEntry, changes: Mapping[str, Any]) -> list[str]:
        """Change the concurrency or the budgets of a run in progress."""
        await self._registry.until_not_busy(entry.run_id)
        while run := _changeable(entry):
            context, user, gpus = run.context, entry.owner, run.context.visible_gpus
            revise = Revise(context=context, settings=dict(changes), environment=None)
            revised = await self._services.runners.call(user.uid, revise)
            _, warnings = await self._check(user, revised, context.problem, gpus, context.project)
            # It may have ended, or been changed by another call, while the runner was asked.
            if _changeable(entry) is run and run.context is context:
                reopens = revised.settings.budget != context.settings.budget
                run.change_settings(revised.settings, revised.routes, gpus, reopens)
                return warnings
        raise errors.FailedPrecondition(
            f"Run {entry.run_id} is not in progress. Use `hillclimb resume --set KEY=VALUE`."
        )

    async def _check(
        self,
        user: User,
        plan: Plan | Revised,
        problem: Problem,
        gpus: VisibleGpus,
        project: str,
        environment: dict[str, str] | None = None,
    ) -> tuple[Forecast, list[str]]:
        """Refuse what the limits or the cluster rule out, and warn of what will queue.

        Without an `environment`, the cluster is not contacted.
        """
        services, settings, asked = self._services, plan.settings, plan.settings.concurrency
        alone, remote = problem.isolation == "machine", None
        needs = asked.needs(alone, gpus)
        warnings = plan.warnings + self._check_limits(user, settings, needs)
        if settings.cluster.address and environment is not None:
            capacity, more = await check_cluster(
                services, user, project, settings, needs, environment
            )
            remote = Remote(capacity, only=settings.cluster.use == "only")
            warnings += more
        on_floor = not all_direct(plan.routes)
        allocator = services.scheduler.allocator
        forecast = Forecast(
            allocator, user.name, asked, problem.n_replicates, on_floor, remote, gpus
        )
        is_known = remote or not settings.cluster.address
        if is_known and not alone and (queues := forecast.warning()):
            warnings.append(queues)
        return forecast, warnings

    def _check_limits(self, user: User, settings: RunSettings, needs: Needs) -> list[str]:
        # The strategies run in the daemon, which takes no runner's word for their settings.
        validate(SettingsWithStrategies, settings.model_dump(), "the settings")
        limits, asked = self._services.settings.limits, settings.concurrency
        if not settings.cluster.address:
            self._services.scheduler.require_possible(user.name, needs)
        if asked.parallel_searches > limits.max_searches:
            raise errors.ResourceExhausted(
                f"concurrency.parallel_searches is {asked.parallel_searches}, above the daemon's"
                f" limits.max_searches of {limits.max_searches}. Lower it."
            )
        if asked.usual_jobs > (most := limits.max_concurrency):
            raise errors.InvalidArgument(
                f"concurrency.parallel_agents is {asked.usual_jobs}, above the daemon's"
                f" limits.max_concurrency of {most}. Lower it; with a quota of your own, raise that"
                " in hillclimbd.yaml."
            )
        warnings = []
        if (places := asked.usual_jobs) >= _THROTTLED_FROM:
            warnings.append(f"With {places} calls at once, a shared model quota may throttle you.")
        if self._services.scheduler.draining:
            warnings.append(
                "The daemon is stopping (--drain) and starts no agent call. The run goes on with"
                " the next daemon, which any command starts."
            )
        if needs.alone:
            warnings.append(
                "With evaluation.isolation: machine, each replicate waits until nothing else of"
                " hillclimbd's runs, and holds up everyone's work meanwhile."
            )
        return warnings

    def _free_ids(self, name: str) -> Iterator[str]:
        slug = re.sub(r"[^\w.]+", "-", name).strip("-.")[:48] or "run"
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{slug}"
        for run_id in itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2))):
            if run_id not in self._registry.entries and run_id not in self._registry.busy:
                yield run_id


def _changeable(entry: RunEntry) -> Run | None:
    run = entry.live
    return run if run and not (run.has_ended or run.state.halt or run.state.returns_to) else None


def _require_budget(run: Run, settings: RunSettings) -> None:
    searches, cap = run.state.searches.values(), settings.budget.max_cost_usd
    capped = any(
        each.end_event and each.end_event.reason_code == "max_cost_usd" for each in searches
    )
    unchanged = cap == run.context.settings.budget.max_cost_usd
    if capped and unchanged and run.state.state == "completed":
        raise errors.FailedPrecondition(
            f"Run {run.id} has {run.state.reason}. Raise it with --set budget.max_cost_usd=USD.",
            reason_code="max_cost_usd",
        )
    budget, elapsed_s = settings.budget, run.clock.elapsed_s
    spent = [budget_spent(run.state, each.tree, budget, elapsed_s, 0) for each in searches]
    # A run that was halted at the very end of its budget has only its bookkeeping left.
    if (first := spent[0]) and all(spent) and all(each.end_event for each in searches):
        flag = "--budget DURATION" if first.code == "time" else f"--set budget.{first.code}=N"
        raise errors.FailedPrecondition(
            f"Run {run.id} has {first.text}. To go on, change that with {flag}.",
            reason_code=first.code,
        )
