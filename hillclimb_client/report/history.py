"""What a report needs of a journal: a fold over its events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.objective import Objective
from hillclimb_client.views.status_figures import adjusted_score

# The operator shown for a baseline that has a score in problem.yaml and no code.
STATED_BASELINE = "stated baseline"


class Spending(NamedTuple):
    seconds: float = 0.0
    evaluations: int = 0
    dollars: float = 0.0


@dataclass(eq=False)
class TrialData:
    search: str
    candidate: str
    number: int
    # For a tune trial, "tune".
    operator: str
    parent: str | None = None
    status: str = "pending"
    score: float | None = None
    # Where scores are noisy, only this one compares with other trials'.
    adjusted_score: float | None = None
    challenge: Json | None = None
    reason: str | None = None
    # What the whole run had spent by its verdict.
    spent: Spending = field(default_factory=Spending)
    measured: bool = False
    replicates: list[float] = field(default_factory=list)
    confirmations: list[float] = field(default_factory=list)
    holdouts: list[float] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    metrics: dict[str, float] = field(default_factory=dict)
    # How it is beyond each limit.
    missed: list[Json] = field(default_factory=list)
    # Its candidate and that one's ancestors, as far as the user has rejected them.
    rejected: set[str] = field(default_factory=set)
    is_counted: bool = False

    @property
    def holdout(self) -> float | None:
        return median_low(self.holdouts) if self.holdouts else None

    @property
    def name(self) -> str:
        return f"{self.search}/{self.candidate}" + (f" trial {self.number}" if self.number else "")


def records(trials: Iterable[TrialData], objective: Objective) -> dict[TrialData, float]:
    """Return the trials that beat all before them, with their scores."""
    found: dict[TrialData, float] = {}
    best = None
    for trial in trials:
        own = None if trial.missed or trial.rejected else trial.adjusted_score
        if own is not None and (best is None or objective.beats(own, best)):
            found[trial] = best = own
    return found


class Span(NamedTuple):
    """An agent call or a verifier run, on the run's clock, which stands still while it rests."""

    # "agent", "tests", or the split of a replicate.
    kind: str
    subject: str
    start_s: float
    end_s: float
    queued_s: float
    # Each is a host and a CPU. An agent call has a slot instead.
    cores: tuple[tuple[str, int], ...] = ()
    slot: int | None = None


class History:
    def __init__(self) -> None:
        self.trials: dict[tuple[str, str, int], TrialData] = {}
        self.spans: list[Span] = []
        self.settings_changed_s: list[float] = []
        # The events by which the user has steered the run.
        self.steering: list[Json] = []
        self._judged: dict[TrialData, None] = {}
        self._spent = Spending()
        self._slots_free_at: list[float] = []

    @property
    def judged(self) -> list[TrialData]:
        """In the order of their verdicts."""
        return list(self._judged)

    def ancestry(self, search: str, candidate: str) -> Iterator[TrialData]:
        """Yield the first trial of a candidate, then of its parent, and so on."""
        name: str | None = candidate
        while name:
            yield (trial := self.trials[search, name, 0])
            name = trial.parent
        # A draft has no parent, but it begins with the baseline's files.
        baseline = self.trials[search, "c000", 0]
        if trial.operator == "draft" and baseline.operator == "baseline":
            yield baseline

    def apply(self, event: Json) -> None:
        self._spent = self._spent._replace(seconds=event["elapsed_s"])
        is_root = event["event"] == "rejection" and event["root"] == event["candidate"]
        if is_root or event["event"] in ("hint", "focus") or event.get("stored_as"):
            self.steering.append(event)
        match event["event"]:
            case "rejection":
                roots = self.trials[_key(event)].rejected
                (roots.discard if event["undo"] else roots.add)(event["root"])
            case "opened" if event["operator"] == "baseline" and not event["digest"]:
                # Either its score is stated, or the problem has no baseline.
                self._open(event, STATED_BASELINE)
            case "opened":
                self._open(event, event["operator"])
            case "tune":
                self._open(event, "tune")
            case "attempt" | "review":
                self._spent = self._spent._replace(dollars=self._spent.dollars + event["cost_usd"])
                if (event.get("change") or {}).get("refused"):  # That counts as an evaluation.
                    self.trials[_key(event)].measured = True
                self.spans.append(_span(event, "agent")._replace(slot=self._take_slot(event)))
            case "tests":
                self.spans.append(_span(event, "tests"))
                self.trials[_key(event)].measured = True
            case "replicate":
                self.spans.append(_span(event, event["split"]))
                if event["split"] != "try" and not event["discarded"]:
                    self._measure(self.trials[_key(event)], event)
            case "candidate" if event.get("withdraws") is not None:
                failed = self.trials[event["search"], event["candidate"], event["withdraws"]]
                failed.status, failed.score, failed.adjusted_score = "buggy", None, None
                failed.reason = event["reason"]
            case "candidate" if event["trial"]:  # It adopts a tune trial, which has been judged.
                self.trials[_key(event)].missed = event.get("missed", [])
            case "candidate" | "trial":
                self._judge(self.trials[_key(event)], event)
            case "settings":
                self.settings_changed_s.append(event["elapsed_s"])

    def _open(self, event: Json, operator: str) -> None:
        self.trials[_key(event)] = trial = TrialData(*_key(event), operator, event.get("parent"))
        # The trials of a candidate share one set.
        trial.rejected = self.trials[trial.search, trial.candidate, 0].rejected

    def _measure(self, trial: TrialData, event: Json) -> None:
        trial.measured = True
        trial.flags.update(event["flags"])
        if event["score"] is not None:
            by_split = {"holdout": trial.holdouts, "confirm": trial.confirmations}
            by_split.get(event["split"], trial.replicates).append(event["score"])

    def _judge(self, trial: TrialData, event: Json) -> None:
        if trial.operator == STATED_BASELINE and event["score"] is None:
            return
        given = trial.operator in ("baseline", "seed", "added", "trim")
        if trial.measured and not (given or trial.is_counted or event.get("cut_short")):
            trial.is_counted = True
            self._spent = self._spent._replace(evaluations=self._spent.evaluations + 1)
        trial.status, trial.score, trial.reason = event["status"], event["score"], event["reason"]
        trial.adjusted_score, trial.challenge = adjusted_score(event), event.get("challenge")
        trial.metrics, trial.missed = event.get("metrics", {}), event.get("missed", [])
        trial.spent = self._spent
        # One that was cut short is judged again if the run is extended.
        self._judged.pop(trial, None)
        self._judged[trial] = None

    def _take_slot(self, call: Json) -> int:
        """Slots have no names, so number them. Calls come in the order of their ends."""
        free = [slot for slot, at in enumerate(self._slots_free_at) if at <= call["started_at"]]
        if not free:
            self._slots_free_at.append(call["ended_at"])
            return len(self._slots_free_at) - 1
        # The tightest fit leaves the most room for a longer call that ends later.
        slot = max(free, key=self._slots_free_at.__getitem__)
        self._slots_free_at[slot] = call["ended_at"]
        return slot


def _key(event: Json) -> tuple[str, str, int]:
    return event["search"], event["candidate"], event.get("trial", 0)


def _span(event: Json, kind: str) -> Span:
    end_s = event["elapsed_s"]
    start_s = min(max(end_s - (event["ended_at"] - event["started_at"]), 0.0), end_s)
    cores = tuple((event["host"], cpu) for cpu in event.get("cores", ()))
    subject = f"{event['search']}/{event['candidate']}"
    return Span(kind, subject, start_s, end_s, event["queued_s"], cores)
