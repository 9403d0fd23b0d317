"""The status of a run, made from what is in memory."""

import itertools
import time
from collections import defaultdict
from typing import Any

from hillclimb_client.protocol.replies import ACTIVE_STATES
from hillclimbd.daemon.cluster.queue import ClusterRequest
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search.concurrency import AUTO_MOST
from hillclimbd.daemon.search.selection import Selected
from hillclimbd.daemon.search.state import RunState, SearchState
from hillclimbd.daemon.services import Services
from hillclimbd.model.routes import Route, Routes, distinct
from hillclimbd.model.run import RunContext
from hillclimbd.model.run_paths import best_folder, record_folder
from hillclimbd.model.search.front import Front
from hillclimbd.model.status import (
    BestStatus,
    Hint,
    Member,
    Record,
    Rejection,
    RunStatus,
    SearchStatus,
    Spent,
    Work,
)

WorkBySearch = dict[tuple[str, str], list[Work]]


def work_by_search(services: Services) -> WorkBySearch:
    """List what runs and then what waits, under each run's id and search's name."""
    scheduler = services.scheduler
    waiting = scheduler.waiting()
    running = [ticket for ticket in scheduler.tickets.values() if ticket not in waiting]
    work: WorkBySearch = defaultdict(list)
    for ticket in (*running, *waiting):
        (code, text), place = waiting.get(ticket, ((None, None), None))
        _, run_id, search = ticket.request.owner
        cores = [core.cpu for core in (*ticket.request.cores, *ticket.request.borrowed)]
        since = time.time() - time.monotonic() + (ticket.request.granted_at or ticket.asked_at)
        wait: dict[str, Any] = {"waits_for": text, "wait_code": code, "place": place}
        work[run_id, search].append(Work(purpose=ticket.purpose, cores=cores, since=since, **wait))
    for request in (each for cluster in services.clusters.values() for each in cluster.requests):
        own = work[request.owner.run, request.owner.search]
        # One that also has a ticket here is listed by that.
        if not any(each.purpose == request.purpose for each in own):
            own.append(_remote_work(request))
    return work


def _remote_work(request: ClusterRequest) -> Work:
    purpose, since = request.purpose, request.since
    if place := request.place:
        return Work(purpose=purpose, since=since, cores=place.cores, host=place.host)
    return Work(purpose=purpose, since=since, waits_for="the cluster", wait_code="cluster")


def run_status(run: Run, work: WorkBySearch, place: int = 0) -> RunStatus:
    state, context = run.state, run.context
    routes = distinct(context.routes)
    reason = run.progress or state.reason
    if state.halt:
        reason = f"finishing the jobs in flight; {state.halt.reason}"
    elif place and state.state == "queued":
        reason = f"{reason}: number {place} in line"
    searches = [_search_status(run, name, work.get((run.id, name), [])) for name in state.searches]
    selected = state.selected
    own = {each.search: each for each in searches}[selected.candidate.search] if selected else None
    ended = own if run.has_ended else None
    return RunStatus(
        run_id=run.id,
        name=run.spec.name,
        owner=run.spec.owner.name,
        state=state.state,
        reason=reason,
        reason_code=(state.halt or state).reason_code,
        created_at=run.spec.created_at,
        problem=context.problem.id,
        metric=context.problem.metric,
        higher_is_better=context.problem.higher_is_better,
        resume_at=state.resume_at,
        ended_at=None if state.state in ACTIVE_STATES else state.state_since,
        agent=", ".join(dict.fromkeys(route.label for route in routes)),
        payers=payers(context.routes),
        notices=[*state.notices, *_mixed_cpu_models(run)],
        max_cost_usd=context.settings.budget.max_cost_usd or None,
        project=context.project,
        source=context.source,
        repository=context.problem.repository.top if context.problem.repository else None,
        folder=context.folder,
        elapsed_s=run.clock.elapsed_s,
        budget_s=context.settings.budget.total_s,
        max_evaluations=context.settings.budget.max_evaluations or None,
        scoring_digest=context.scoring_digest,
        verdict=ended.verdict if ended else None,
        ratio=ended.ratio if ended else None,
        best=_with_best_record(own.best, searches, context) if own and own.best else None,
        spent=Spent(
            evaluations=sum(search.evaluations for search in searches),
            tokens=state.tokens,
            cost_usd=state.cost_usd,
        ),
        searches=searches,
        study=run.spec.study,
        require=list(map(str, context.problem.limits)),
        objectives=list(map(str, context.problem.objectives)),
        front=_front(state),
        models=state.mix.status(),
        hints=[Hint(number=number, text=text) for number, text in state.hints.items()],
        rejections=[
            Rejection(search=each.search, candidate=each.candidate, why=each.why)
            for each in state.rejections.values()
        ],
    )


def _front(state: RunState) -> list[Member]:
    whole, *others = (search.tree.front for search in state.searches.values())
    if others:
        members, whole = itertools.chain(whole, *others), Front(state.context.problem)
        for member in members:
            whole.offer(member)
    return [
        Member(
            search=candidate.search,
            candidate=candidate.id,
            trial=trial.number,
            score=trial.adjusted_score,
            metrics=trial.standing.metrics,
            params=trial.values,
            notes=candidate.headline,
        )
        for candidate, trial in whole
    ]


def _with_best_record(
    best: BestStatus, searches: list[SearchStatus], context: RunContext
) -> BestStatus:
    results = (best, *(each.best for each in searches if each.best))
    records = (each.record for each in results if each.record)
    loss = context.problem.objective.loss
    record = min(records, key=lambda each: loss(each.score), default=None)
    return best.model_copy(update={"record": record})


def _mixed_cpu_models(run: Run) -> list[str]:
    return [
        f"Warning: the scores of {name} come from different CPU models"
        f" ({'; '.join(search.tree.cpu_models)}), so those that depend on speed do not compare."
        " cluster.one_cpu_model=true keeps a run to one."
        for name, search in run.state.searches.items()
        if len(search.tree.cpu_models) > 1
    ]


def _search_status(run: Run, name: str, work: list[Work]) -> SearchStatus:
    search = run.state.searches[name]
    tree = search.tree
    shown = {*tree.recent, *tree.recently_marked, *tree.unsettled.values()}
    selected = search.selected(run.context)
    shown.update(filter(None, [tree.best, selected.candidate if selected else None]))
    fixed = run.context.settings.concurrency.parallel_agents != "auto"
    advice = search.controller.advise(AUTO_MOST) if fixed else None
    baseline = tree.candidates.get("c000")
    ending = search.end_event
    ended = ending and (run.state.state in ACTIVE_STATES or tree.has_result)
    return SearchStatus(
        search=name,
        state="completed" if ended else run.state.state,
        reason=ending.reason if ending else None,
        reason_code=ending.reason_code if ending else None,
        parallel_agents=search.controller.job_limit,
        advice=f"try concurrency={advice.job_limit}: {advice.reason.text}" if advice else None,
        noise=tree.noise.floor,
        verdict=search.verdict,
        ratio=ending.ratio if ending else None,
        confirmation=ending.confirmation if ending else None,
        evaluations=tree.tally.evaluations,
        unscored=sum(
            each.by_agent and each.written and each.status == "abandoned"
            for each in tree.unsettled.values()
        ),
        tokens=tree.tally.tokens,
        cost_usd=tree.tally.cost_usd,
        waited_s=run.waits[name].elapsed_s,
        baseline=baseline.summary() if baseline else None,
        best=_best_status(run, search, selected) if selected else None,
        candidates=[each.summary() for each in sorted(shown, key=lambda each: each.number)],
        work=work + [wait for owner, wait in run.other_waits if owner == name],
        focus=tree.focus.id if tree.focus else None,
    )


def _best_status(run: Run, search: SearchState, selected: Selected) -> BestStatus:
    best, result_rank = selected.candidate, search.result_rank(selected)
    path, beyond = best_folder(run.context.folder, best.search), search.record_beyond(selected)
    record = beyond or selected.run
    record_path = record_folder(run.context.folder, best.search) if beyond else path
    return BestStatus(
        search=best.search,
        candidate=best.id,
        score=selected.score,
        path=path,
        trial=selected.trial.number,
        params=selected.trial.values,
        metrics=selected.trial.standing.metrics,
        holdout=selected.trial.holdout_score,
        holdout_error=selected.trial.holdout.error if selected.trial.holdout else None,
        record=Record(score=record.score or 0.0, path=record_path) if record else None,
        noisy=result_rank.noisy,
        stages_skipped=result_rank.stages_skipped,
        relative_gain=result_rank.relative_gain,
        suspicious=search.suspicions(selected),
    )


def payers(routes: Routes) -> list[str]:
    return list(dict.fromkeys(_who_pays(each) for each in distinct(routes) if each.payer))


def _who_pays(route: Route) -> str:
    server = f" at {route.base_url}" if route.base_url else ""
    return f"{route.agent}{server}: {route.payer}"
