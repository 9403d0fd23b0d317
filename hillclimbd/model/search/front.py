"""The front: the trials within the limits that no other beats on all objectives."""

from collections.abc import Iterator

from hillclimb_client.protocol.objective import Rank, dominates
from hillclimbd.model.problem import Problem
from hillclimbd.model.search.candidate import Contender
from hillclimbd.model.search.trial import Trial


class Front:
    """It is empty without further objectives. The first of equal trials stands for them."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._members: dict[Rank, Contender] = {}

    def __iter__(self) -> Iterator[Contender]:
        """Yield the best score first."""
        return (self._members[losses] for losses in sorted(self._members))

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, contender: Contender) -> bool:
        return self._members.get(self.losses(contender.trial)) == contender

    def losses(self, trial: Trial) -> Rank:
        """One for each objective, or none if it lacks a metric."""
        problem, metrics = self._problem, trial.standing.metrics
        if not (problem.objectives and all(each.name in metrics for each in problem.objectives)):
            return ()
        further = (each.loss(metrics[each.name]) for each in problem.objectives)
        return problem.objective.loss(trial.adjusted_score), *further

    def admits(self, trial: Trial) -> bool:
        if trial.score is None or not (own := self.losses(trial)) or any(trial.tier):
            return False
        return own not in self._members and not any(dominates(e, own) for e in self._members)

    def offer(self, contender: Contender) -> bool:
        """Return whether it is a gain. A trimmed change replaces the whole one that it equals."""
        own = self.losses(contender.trial)
        if gains := self.admits(contender.trial):
            self._members = {k: v for k, v in self._members.items() if not dominates(own, k)}
        if gains or (own in self._members and contender.candidate.operator == "trim"):
            self._members[own] = contender
        return gains
