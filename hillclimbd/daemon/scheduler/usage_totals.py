"""Running totals of what each user has held, waited for and spent."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hillclimbd.daemon.scheduler.fair_queue import Request

Totals = dict[str, dict[str, float]]


@dataclass
class UsageTotals:
    since: float
    # By user and measure, such as `core_s`.
    totals: Totals = field(default_factory=dict)
    # By kind of request. These are not stored, and restart from 0 with the daemon.
    grants: Counter[str] = field(default_factory=Counter)
    waited_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, user: str, **amounts: float) -> None:
        own = self.totals.setdefault(user, {})
        for measure, amount in amounts.items():
            own[measure] = own.get(measure, 0.0) + amount

    def granted(self, request: Request, waited_s: float) -> None:
        self.grants[request.kind] += 1
        self.waited_s[request.kind] += waited_s

    def held(self, request: Request, until: float) -> None:
        if request.granted_at is None or request.kind == "chore":
            return
        seconds = until - request.granted_at
        if request.kind == "lease":
            cores = len(request.cores) + len(request.idled)
            self.add(request.owner.user, core_s=cores * seconds, gpu_s=len(request.gpus) * seconds)
        else:
            self.add(request.owner.user, agent_s=seconds)
