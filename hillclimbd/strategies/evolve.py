"""The `evolve` strategy: a population on islands, which keeps more than one good idea alive."""

import math
import random

from pydantic import Field

from hillclimb_client.protocol.statistics import median, median_deviation
from hillclimbd.model.base import Count, Model, Names, PositiveCount
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Tree
from hillclimbd.strategies.base import Choice, Strategy, draw_evenly
from hillclimbd.strategies.cells import Cells

# How steeply a parent's weight rises with its score, for each deviation above the island's median.
_PRESSURE = 10
# The weight of a median candidate, which is the least that the winner of an instance gets.
_WINNERS_WEIGHT = 0.5
_SHARE_FROM_CELLS = 0.5


class EvolveSettings(Model):
    islands: PositiveCount = Field(default=3, le=100)
    population: PositiveCount = Field(default=4, le=1000)
    migration_interval: PositiveCount = 5
    inspirations: Count = Field(default=2, le=10)
    features: Names = Field(default_factory=list, max_length=5)
    bins: PositiveCount = Field(default=5, le=100)


class Evolve(Strategy[EvolveSettings]):
    name = "evolve"
    settings_type = EvolveSettings

    def __init__(self, tree: Tree, context: RunContext) -> None:
        super().__init__(tree, context)
        self._objective = tree.objective
        # Each is sorted, best first.
        self._islands: list[list[Candidate]] = [[] for _ in range(self.settings.islands)]
        # By instance: the best value on it, and whose that is.
        self._winners: dict[str, tuple[float, Candidate]] = {}
        self._cells = Cells(tree, self.settings.bins)
        self._arrivals = 0

    def observe(self, candidate: Candidate) -> None:
        if candidate.score is None or not candidate.written:
            return
        self._cells.offer(candidate)
        instances = {} if candidate.trial.standing.missed else candidate.trial.typical.instances
        for name, value in instances.items():
            if name not in self._winners or self._objective.beats(value, self._winners[name][0]):
                self._winners[name] = value, candidate
        home = candidate.origin.island
        for island in self._islands if home is None else [self._islands[home % len(self._islands)]]:
            self._admit(island, candidate)
        self._arrivals += 1
        if self._arrivals % self.settings.migration_interval == 0:
            leaders = [island[:1] for island in self._islands]
            for island, migrants in zip(self._islands, leaders[-1:] + leaders[:-1], strict=True):
                for migrant in migrants:
                    self._admit(island, migrant)

    def choose(self, progress: float, rng: random.Random) -> Choice:
        if broken := self.next_to_debug():
            return Choice("debug", broken, island=broken.origin.island)
        attempts = self.tree.tally.attempts
        number = attempts % len(self._islands)
        island = self._islands[number]
        # Each island begins with an approach of its own.
        if not island or (attempts < len(self._islands) and not self.context.blind):
            return Choice("draft", island=number)

        winners = dict.fromkeys(candidate for _, candidate in self._winners.values())
        # Scores compare neither across a limit nor across the stages of an evaluation.
        tier = island[0].trial.tier
        pool = [each for each in dict.fromkeys([*island, *winners]) if each.trial.tier <= tier]
        scores = [each.trial.adjusted_score for each in island if each in pool]
        middle, deviation = median(scores), median_deviation(scores) or 1e-300

        def weight(candidate: Candidate) -> float:
            lead = self._objective.gain(candidate.trial.adjusted_score, middle) / deviation
            merit = (1 + math.tanh(_PRESSURE * lead / 2)) / 2
            return max(merit, _WINNERS_WEIGHT * (candidate in winners)) / (1 + candidate.children)

        parent = self.draw_from_front(rng)
        if self.tree.problem.features and rng.random() < _SHARE_FROM_CELLS:
            parent = draw_evenly(self.tree, self._cells.elites.values(), rng) or parent
        parent = parent or rng.choices(pool, list(map(weight, pool)))[0]
        others = [each for each in pool if each is not parent]
        # The best of the others shows what works, and the rest bring in something else.
        rest = rng.sample(others[1:], min(max(self.settings.inspirations - 1, 0), len(others[1:])))
        inspirations = (*others[:1], *rest)[: self.settings.inspirations]
        return Choice("improve", parent, inspirations, island=number)

    def _admit(self, island: list[Candidate], candidate: Candidate) -> None:
        if candidate not in island:
            island.append(candidate)
        island.sort(key=lambda each: self.tree.rank(each.trial))
        del island[self.settings.population :]
