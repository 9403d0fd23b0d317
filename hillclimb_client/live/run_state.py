"""What `watch` shows of a run, as a fold over its events. Synchronous and free of I/O."""

from collections import defaultdict
from dataclasses import dataclass, field

from hillclimb_client.live.tree import TreeLayout
from hillclimb_client.protocol.connection import Json
from hillclimb_client.views.candidates import load, marks
from hillclimb_client.views.status_figures import adjusted_score, advanced, objective
from hillclimb_client.views.text import values
from hillclimb_client.views.verdicts import challenge, suspicion

# The run's elapsed time and the score, for each new best.
Climb = list[tuple[float, float]]


@dataclass(eq=False)
class CandidateFold:
    search: str
    id: str
    operator: str
    parent: str | None
    # Of its latest event.
    seq: int = 0
    status: str = "pending"
    score: float | None = None
    notes: str = ""
    reason: str | None = None
    # How it did against the leader.
    challenge: str = ""
    # The one that gives it its score.
    trial: int = 0
    trials: int = 1
    flagged: list[Json] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    is_beyond_limit: bool = False
    # Itself and its ancestors, as far as the user has rejected them.
    rejected: frozenset[str] = frozenset()

    def apply(self, event: Json) -> None:
        self.seq = event["seq"]
        match event["event"]:
            case "attempt":
                self.notes, self.reason = event["notes"].partition("\n")[0], event["error"]
            case "replicate" if event["split"] == "validation" and event["flags"]:
                if not event["discarded"]:
                    self.flagged.append(event)
            case "opened":
                self.notes = event.get("source") or ""
            case "rejection":
                root = {event["root"]}
                self.rejected = self.rejected - root if event["undo"] else self.rejected | root
            case "tune":
                self.trials += 1
            case "candidate":
                self.status, self.score = event["status"], event["score"]
                self.trial, self.reason = event["trial"], event["reason"]
                self.metrics, self.is_beyond_limit = (
                    event.get("metrics", {}),
                    bool(event.get("missed")),
                )
                self.challenge = "; ".join(
                    filter(None, (suspicion(event), challenge(event.get("challenge"))))
                )

    @property
    def remark(self) -> str:
        said = values(self.metrics, 6), self.challenge, self.notes
        return self.reason or ": ".join(filter(None, said))

    @property
    def shown_status(self) -> str:
        return "rejected" if self.rejected else "beyond" if self.is_beyond_limit else self.status

    @property
    def marks(self) -> str:
        """Why its score may mislead, such as `cpu 6.9/1 disturbed`."""
        counted = [each for each in self.flagged if each["trial"] == self.trial]
        if not counted:
            return ""
        heaviest = max(counted, key=load)
        return marks({**heaviest, "flags": [flag for each in counted for flag in each["flags"]]})


@dataclass
class SearchFold:
    candidates: dict[str, CandidateFold] = field(default_factory=dict)
    tree: TreeLayout = field(default_factory=TreeLayout)
    climb: Climb = field(default_factory=list)


class RunFold:
    def __init__(self, status: Json, now: float) -> None:
        self.seq = 0
        self.searches: dict[str, SearchFold] = defaultdict(SearchFold)
        self.climb: Climb = []
        self.status = status
        self._status_at = now
        # By candidate and trial: when it took the lead, and its score.
        self._leaders: dict[tuple[CandidateFold, int], tuple[float, float]] = {}

    def apply(self, update: Json, now: float) -> None:
        """Take one item of `FullClient.updates`."""
        for event in update.get("events", ()):
            self.seq = event["seq"]
            if "candidate" in event:
                self._apply_to_candidate(event)
        if "status" in update:
            self.status, self._status_at = update["status"], now

    def status_at(self, now: float) -> Json:
        return advanced(self.status, now - self._status_at)

    def _apply_to_candidate(self, event: Json) -> None:
        search, name = self.searches[event["search"]], event["candidate"]
        if event["event"] == "opened":
            owner, parent = event["search"], event["parent"]
            search.candidates[name] = CandidateFold(owner, name, event["operator"], parent)
            search.tree.add(name, parent)
        if candidate := search.candidates.get(name):
            candidate.apply(event)
        if event["event"] == "candidate" and event["leads"] and not event.get("missed"):
            point = event["elapsed_s"], adjusted_score(event) or 0.0
            self._leaders[search.candidates[name], event["trial"]] = point
            self._climb_to(search.candidates[name], point)
        elif event.get("withdraws") is not None or event.get("root") == name:
            self._leaders.pop((search.candidates[name], event.get("withdraws", -1)), None)
            self.climb = []
            for each in self.searches.values():
                each.climb = []
            for (leader, _), point in sorted(self._leaders.items(), key=lambda each: each[1]):
                self._climb_to(leader, point)

    def _climb_to(self, leader: CandidateFold, point: tuple[float, float]) -> None:
        if leader.rejected:
            return
        self.searches[leader.search].climb.append(point)
        if not self.climb or objective(self.status).beats(point[1], self.climb[-1][1]):
            self.climb.append(point)
