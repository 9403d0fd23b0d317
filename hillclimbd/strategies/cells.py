"""MAP-Elites: the best candidate in each cell of a grid over the metrics in `evolve.features`."""

from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Tree

Cell = tuple[int, ...]


class Cells:
    """Each feature's range is that of the values seen so far, in `bins` equal parts."""

    def __init__(self, tree: Tree, bins: int) -> None:
        self._tree = tree
        self._bins = bins
        self._ranges: dict[str, tuple[float, float]] = {}
        self.elites: dict[Cell, Candidate] = {}

    def offer(self, candidate: Candidate) -> None:
        features, metrics = self._tree.problem.features, candidate.trial.standing.metrics
        if not features or any(candidate.trial.tier) or not metrics.keys() >= set(features):
            return
        ends = {name: (metrics[name], *self._ranges.get(name, ())) for name in features}
        ranges = {name: (min(values), max(values)) for name, values in ends.items()}
        entrants = [candidate]
        # A tuned candidate may have left its cell.
        if ranges != self._ranges or candidate.best_trial:
            entrants, self._ranges, self.elites = [*self.elites.values(), candidate], ranges, {}
        for each in entrants:
            holder = self.elites.setdefault(cell := self._cell_of(each), each)
            if self._tree.beats(each.trial, holder.trial):
                self.elites[cell] = each

    def _cell_of(self, candidate: Candidate) -> Cell:
        metrics = candidate.trial.standing.metrics
        # Halving first keeps the differences of huge values finite.
        shares = (
            (metrics.get(name, low) / 2 - low / 2) / (high / 2 - low / 2 or 1)
            for name, (low, high) in self._ranges.items()
        )
        return tuple(min(int(share * self._bins), self._bins - 1) for share in shares)
