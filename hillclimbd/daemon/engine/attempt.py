"""Calls an agent until a candidate is written. A failure is retried, given up or pauses the run."""

import math
import time
from collections import Counter
from contextlib import AbstractContextManager
from typing import Literal, cast

import anyio

from hillclimb_client.protocol.durations import format_time
from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimbd.daemon.engine.extensions import Extensions
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.engine.tries import TryHandler
from hillclimbd.daemon.scheduler.service import Ticket
from hillclimbd.daemon.scheduler.throttle import Throttle
from hillclimbd.daemon.search import prompts
from hillclimbd.daemon.services import StepSender, with_retries
from hillclimbd.model import steps
from hillclimbd.model.events import Operator, Reason
from hillclimbd.model.outcomes import PROVIDER_FAULTS, AttemptOutcome, Failure
from hillclimbd.model.routes import AgentOperator, Route, Usage
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.system.tasks import Gate

# Failed calls in a row that pause a run: usually, and for a model that has written a candidate.
_MAX_FAILED_CALLS, _MAX_FAILED_CALLS_OF_A_PROVEN_MODEL = 5, 30
_FIRST_BACKOFF_S, _MOST_DOUBLINGS = 0.25, 5
_MAX_INTERRUPTIONS = 3
# How often a candidate's calls may fail in one way before it is given up. Otherwise once.
_ALLOWED_FAILURES: dict[Failure | None, int] = {"bad_edit": 2, "empty_reply": 2}
# The same for the provider's faults that its prompt may have caused.
_ALLOWED_UNEXPLAINED_FAULTS = 3

# Rounds of refusals, with no success between, that pause a run: from an address that has never
# answered, and with an error that we do not know. The second take about an hour.
_MAX_STRIKES_UNREACHABLE, _MAX_STRIKES_UNKNOWN = 5, 60
# For a longer wait the run rests, and goes on by itself.
_LONGEST_WAIT_S = 900.0
_FIRST_PROVIDER_BACKOFF_S = 1.0
# Not every coding agent passes on Retry-After, and starting one is slow.
_FIRST_BLIND_BACKOFF_S = 5.0
# For what the runner adds to a prompt besides the parent's files.
_FRAMING_TOKENS = 500


class AttemptJob:
    _is_review = False

    def __init__(
        self, sender: StepSender, run: Run, extensions: Extensions, candidate: Candidate | None
    ) -> None:
        """Without a `candidate`, one is chosen once there is a slot, to see the latest scores."""
        self._sender = sender
        self._run = run
        self._search = search = sender.search
        self._tree = run.state.searches[search].tree
        self._waits = run.waits[search]
        self._extensions = extensions
        self.candidate = candidate
        # A choice that has to queue again, for another agent's slot.
        self._chosen: Candidate | None = None
        routes = self._routes_for(candidate or extensions.guess())
        # A review takes no turn from its model in a mix.
        self._route = routes[0] if self._is_review else run.pick_route(routes)
        self._too_costly: set[Route] = set()
        self._interruptions = 0
        self._unexplained: list[AttemptOutcome] = []

    async def write(self) -> Candidate | None:
        """Return the candidate if it now has files to score."""
        run = self._run
        while not (self.candidate and self.candidate.written):
            if self.candidate and (reason := self._given_up or _reason_to_give_up(self.candidate)):
                run.record(self.candidate.judgement("abandoned", reason=reason))
                return None
            if not self._may_call():
                return None
            await with_retries(self._call)
        return self.candidate

    @property
    def _given_up(self) -> str | None:
        return (
            self._unexplained[-1].error
            if self._unexplained[_ALLOWED_UNEXPLAINED_FAULTS - 1 :]
            else None
        )

    @property
    def _gate(self) -> Gate:
        return self._run.new_jobs_gate

    def _prompt_for(self, candidate: Candidate) -> prompts.PromptDraft:
        return prompts.attempt_prompt(self._run.state, self._run.spec.brief, candidate, self._route)

    def _may_call(self) -> bool:
        return not (self._run.new_jobs_gate.closed or self._run.reason_to_end(self._search))

    async def _call(self) -> None:
        """Make one call, or return without one if things changed while it waited."""
        run, route, services = self._run, self._route, self._sender.services
        throttle = services.throttles[run.uid, route.credential]
        with self._gate.until_closed():
            await self._back_off(throttle)
        with services.scheduler.slot(self._sender.owner, "agent", route.direct) as slot:
            with self._waits.one("waiting"), self._gate.until_closed():
                await slot.granted()
            if not (self._may_call() and throttle.has_room):
                return
            async with self._extensions.turn():
                if not (prepared := await self._prepare(slot, throttle)):
                    return
            candidate, prompt = prepared
            worst = self._worst_usage(candidate, prompt)
            allowance = run.cost_cap.allowance(route, worst, self._is_review)
            if allowance is not None:
                with run.cost_cap.setting_aside(allowance), throttle.call() as began_at:
                    outcome = await self._ask(self._open(candidate), prompt, allowance, slot)
                    self._react(outcome, throttle, began_at)
                return
        await self._find_room_under_cap(candidate)

    async def _prepare(
        self, slot: Ticket, throttle: Throttle
    ) -> tuple[Candidate, steps.Prompt] | None:
        """Return None if the call has to queue again."""
        earlier = self._chosen if self._chosen and self._is_current(self._chosen) else None
        floor, self._chosen = None if self._route.direct else await slot.granted(), None
        with self._gate.until_closed():
            candidate = self.candidate or earlier or await self._extensions.choose(floor)
            if self._route not in (routes := self._routes_for(candidate)):
                self._chosen, self._route = candidate, self._run.pick_route(routes)
                return None
            prompt = await self._extensions.render(self._prompt_for(candidate), floor)
            if self._is_current(candidate) and self._may_call() and throttle.has_room:
                return candidate, prompt
        return None

    def _is_current(self, candidate: Candidate) -> bool:
        """While it was prepared, another may have taken its id, or the user may have steered."""
        tree = self._tree
        used = (tree.candidates[each] for each in candidate.parents)
        may_go_on = all(map(tree.may_build_on, used)) if candidate.parent else not tree.focus
        return candidate is self.candidate or (candidate.id == tree.next_id and may_go_on)

    async def _find_room_under_cap(self, candidate: Candidate) -> None:
        """Wait for calls in flight to release their reserve, or else try a cheaper route."""
        cost_cap = self._run.cost_cap
        if cost_cap.set_aside:
            awaited = Reason("max_cost_usd", "room under budget.max_cost_usd")
            with self._showing(awaited), self._gate.until_closed():
                await cost_cap.call_ended.wait()
            return
        self._too_costly.add(self._route)
        if others := [each for each in self._routes_for(candidate) if each not in self._too_costly]:
            self._route = self._run.pick_route(others)
        elif not self._is_review:
            cost_cap.empty = True

    async def _back_off(self, throttle: Throttle) -> None:
        if failures := self._run.state.failed_calls_in_a_row:
            await anyio.sleep(_FIRST_BACKOFF_S * 2 ** min(failures - 1, _MOST_DOUBLINGS))
        if not throttle.has_room:
            until = f" until {format_time(time.time() + throttle.delay_s)}"
            awaited = f"the provider{until if throttle.delay_s else ''}. {throttle.last_error}"
            with self._waits.one("backing off"), self._showing(Reason("provider", awaited)):
                await throttle.wait_for_room()

    def _showing(self, awaited: Reason) -> AbstractContextManager[None]:
        purpose = f"{self.candidate.id} agent" if self.candidate else "agent"
        return self._run.showing_wait(self._search, purpose, awaited)

    def _routes_for(self, candidate: Candidate) -> list[Route]:
        return self._run.context.routes[cast(AgentOperator, candidate.operator)]

    def _open(self, chosen: Candidate) -> Candidate:
        if self.candidate is None:
            self._run.record(chosen.origin)
            self.candidate = self._tree.candidates[chosen.id]
        return self.candidate

    def _worst_usage(self, candidate: Candidate, prompt: steps.Prompt) -> Usage:
        """No token is shorter than a byte. A repair also sends back the earlier reply."""
        output = steps.output_limit(self._run.context, self._is_review)
        sent = prompt.most_bytes + _FRAMING_TOKENS
        earlier_reply = output if _fault_to_repair(candidate) else 0
        return Usage(input=sent + earlier_reply, output=output)

    async def _ask(
        self, candidate: Candidate, prompt: steps.Prompt, allowance: float, slot: Ticket
    ) -> AttemptOutcome:
        run, services = self._run, self._sender.services
        task: Operator | Literal["review"] = "review" if self._is_review else candidate.operator
        slot.purpose = f"{candidate.id} {self._route.label}, {task}"
        floor = await slot.granted()
        async with TryHandler(self._sender, run, candidate).accepting() as tries:
            step = steps.Attempt(
                context=run.context,
                search=self._search,
                candidate=candidate.id,
                call=candidate.calls,
                operator=task,
                route=self._route,
                prompt=prompt,
                repair=_fault_to_repair(candidate),
                time_limit_s=run.context.settings.budget.agent_timeout_s,
                allowance_usd=allowance or None,
                socket=services.socket,
                try_token=tries.token,
                on=floor,
            )
            with self._waits.one("working"):
                outcome = await self._send(step, tries.timer)
            run.record(candidate.call_ended(outcome, slot.queued_s))
        return outcome

    async def _send(self, step: steps.Attempt, timer: anyio.CancelScope) -> AttemptOutcome:
        """Find out what a lost call cost, before its allowance is free for another."""
        try:
            return await self._sender.services.runners.call(self._run.uid, step, timer=timer)
        except HillclimbError as fault:
            if step.allowance_usd and not isinstance(fault, FailedPrecondition):
                call = steps.CallName(search=step.search, candidate=step.candidate, call=step.call)
                asked = steps.FetchReceipts(run_id=self._run.id, calls=[call])
                if receipt := (await self._sender.send_with_retries(asked))[0]:
                    return receipt
            raise

    def _react(self, outcome: AttemptOutcome, throttle: Throttle, began_at: float) -> None:
        """The one place that decides what each kind of failure means for the run."""
        run, failure, error = self._run, outcome.failure, outcome.error
        has_worked = run.state.has_worked(self._route)
        if failure not in PROVIDER_FAULTS:
            throttle.accepted(began_at)
            if (count := run.state.failed_calls_in_a_row) >= self._most_failed_calls:
                reason = f"{count} agent calls failed in a row; {error}"
                run.halt("paused", Reason("failed_calls", reason), graceful=True)
        elif failure == "usage_window" or (outcome.retry_after_s or 0) > _LONGEST_WAIT_S:
            resume_at = outcome.ended_at + (outcome.retry_after_s or _LONGEST_WAIT_S)
            reason = f"{error} The run goes on by itself at {format_time(resume_at)}."
            run.halt("paused", Reason("usage_window", reason), graceful=True, resume_at=resume_at)
        elif failure in ("rate_limit", "outage") or (failure == "bad_request" and has_worked):
            most = _MAX_STRIKES_UNKNOWN if failure == "bad_request" else math.inf
            most = _MAX_STRIKES_UNREACHABLE if outcome.unreachable and not has_worked else most
            self._wait_for_provider(outcome, throttle, began_at, most)
        elif failure == "interrupted":
            self._interruptions += 1
            if self._interruptions >= _MAX_INTERRUPTIONS:
                reason = "A paid call keeps being interrupted. The daemon's log may say why."
                run.pause_for(Reason(failure, reason))
        else:
            run.pause_for(Reason(str(failure), str(error)))

    @property
    def _most_failed_calls(self) -> int:
        """Failures return first, so allow one more for each other call in flight."""
        searches = self._run.state.searches.values()
        is_proven = self._route.uses_model and any(each.tree.tally.good_calls for each in searches)
        beside = sum(each.controller.job_limit for each in searches) - 1
        if is_proven:
            return _MAX_FAILED_CALLS_OF_A_PROVEN_MODEL + beside
        return _MAX_FAILED_CALLS + beside * self._route.direct

    def _wait_for_provider(
        self, outcome: AttemptOutcome, throttle: Throttle, began_at: float, most_strikes: float
    ) -> None:
        route, failure = self._route, outcome.failure
        blind = failure == "rate_limit" and not route.direct
        first_s = _FIRST_BLIND_BACKOFF_S if blind else _FIRST_PROVIDER_BACKOFF_S
        # After the last strike the run pauses, and whoever resumes it wants a call at once.
        is_last = throttle.strikes + 1 >= most_strikes
        throttle.refused(began_at, outcome.retry_after_s, 0 if is_last else first_s)
        throttle.last_error = outcome.error or ""
        # A reply that breaks off is paid for each time.
        if failure == "bad_request" or (route.direct and outcome.usage.output):
            self._unexplained.append(outcome)
        if throttle.strikes >= most_strikes:
            reason = f"{outcome.error} That happened {throttle.strikes} times in a row."
            self._run.pause_for(Reason(str(failure), reason))


def _reason_to_give_up(candidate: Candidate) -> str | None:
    if candidate.rejected:
        return "what it was to build on has been rejected"
    failures = Counter(call.failure for call in candidate.own_failures)
    if any(count >= _ALLOWED_FAILURES.get(kind, 1) for kind, count in failures.items()):
        return candidate.own_failures[-1].error
    return None


def _fault_to_repair(candidate: Candidate) -> str | None:
    """Return what was wrong with the edit that is to go back to its model, if any."""
    if candidate.written:
        return None
    return next((c.error for c in candidate.own_failures if c.failure == "bad_edit"), None)
