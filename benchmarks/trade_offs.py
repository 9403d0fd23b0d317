"""What do the front, the cells and the adaptive mix gain or lose? A seeded simulation.

It builds on `search_simulation`, and docs/simulation.md has the method.
"""

import argparse
import functools
import multiprocessing
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from benchmarks.landscapes import DECEPTIVE, RUGGED, SMOOTH, Program, Terrain, trap_depth
from benchmarks.search_simulation import CALLS, LandscapeSearch, Setup, standard_error
from benchmarks.simulated import print_table
from hillclimbd.model.events import CandidateOpened
from hillclimbd.model.metrics import FurtherObjective
from hillclimbd.model.routes import Price, Route
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.steps import Assignment

MIX_AIM = 0.9
CORRELATIONS = {"Opposed": -0.6, "Unrelated": 0.0, "Aligned": 0.95}
STRATEGIES = "greedy", "evolve"


class TwoMeasures(LandscapeSearch):
    def __init__(self, strategy: Any, by_front: bool, correlation: float, seed: int) -> None:
        objectives = [FurtherObjective.parse("second:max")] * by_front
        super().__init__(Setup(strategy).settings(seed), SMOOTH, objectives=objectives)
        self._second = self._landscape.correlated(correlation, random.Random(f"second {seed}"))

    def metrics_of(self, task: Assignment) -> dict[str, float]:
        return {"second": self._second.true_value(self._programs[f"s1/{task.candidate}"])}

    def figures(self) -> tuple[float, float]:
        """Return the hypervolume of all its programs, and the value of its result."""
        value = self.result().true_value
        sound = (each for each in self._programs.values() if not each.broken)
        points = ((self._landscape.true_value(p), self._second.true_value(p)) for p in sound)
        return hypervolume(points), value


def hypervolume(points: Iterable[tuple[float, float]]) -> float:
    """Return the area between the baseline, at (0, 0), and the front."""
    area = height = 0.0
    for across, up in sorted(points, reverse=True):
        area += max(across, 0) * max(up - height, 0)
        height = max(height, up)
    return area


class WithFeature(LandscapeSearch):
    def __init__(
        self, strategy: Any, by_cells: bool, calls: int, terrain: Terrain, seed: int
    ) -> None:
        settings = Setup(strategy, calls=calls).settings(seed)
        super().__init__(settings, terrain, features=["depth"] * by_cells)

    def metrics_of(self, task: Assignment) -> dict[str, float]:
        return {"depth": trap_depth(self._programs[f"s1/{task.candidate}"])}

    def figures(self) -> tuple[float]:
        return (self.result().true_value,)


class Model(NamedTuple):
    name: str
    # It hands in the best of this many programs of the usual agent; below 0, the worst.
    skill: int
    price: float = 1


class Mixed(LandscapeSearch):
    """Its budget is in dollars. With `by_calls`, it is in calls, whatever they cost."""

    def __init__(self, models: Sequence[Model], adaptive: bool, by_calls: bool, seed: int) -> None:
        settings = Setup().settings(seed).model_copy(update={"adaptive_mix": adaptive})
        routes = [
            Route(agent="command", model=each.name, price=Price(input=0, output=each.price))
            for each in models
        ]
        super().__init__(settings, SMOOTH, routes=routes)
        self._models = {each.name: each for each in models}
        self._by_calls, self._spent = by_calls, 0.0

    async def call_agent(self, candidate: Candidate) -> dict[str, Any]:
        self._model = model = self._models[
            self.run.pick_route(self.run.context.routes["draft"]).model
        ]
        self._spent += 1 if self._by_calls else model.price
        return await super().call_agent(candidate) | {"model": model.name, "cost_usd": model.price}

    def write(self, task: CandidateOpened) -> tuple[Program, str]:
        self.run.cost_cap.empty = self._spent >= CALLS
        write, skill = super().write, self._model.skill
        written = (write(task) for _ in range(abs(skill)))
        return max(written, key=lambda each: skill * self._landscape.true_value(each[0]))

    def figures(self) -> tuple[float]:
        return (self.result().true_value,)


def _figures(kind: Callable[..., Any], arguments: tuple[Any, ...], seed: int) -> tuple[float, ...]:
    return kind(*arguments, seed).figures()


@functools.cache
def simulate(seeds: range, kind: Callable[..., Any], *arguments: Any) -> list[tuple[float, ...]]:
    """Return each figure's value for each seed."""
    with multiprocessing.Pool() as pool:
        return list(
            zip(*pool.map(functools.partial(_figures, kind, arguments), seeds), strict=True)
        )


def cell(samples: Sequence[float]) -> str:
    return f"{statistics.fmean(samples):.3f} ± {standard_error(samples):.3f}"


def fronts(seeds: range) -> None:
    for figure, title in enumerate(("Hypervolume", "The first measure of the result")):
        rows = (
            [
                f"`{strategy}`, {'two objectives' if by_front else 'one objective'}",
                *(
                    cell(simulate(seeds, TwoMeasures, strategy, by_front, each)[figure])
                    for each in CORRELATIONS.values()
                ),
            ]
            for strategy in STRATEGIES
            for by_front in (False, True)
        )
        print_table(title, ["Search", *CORRELATIONS], rows)


def cells(seeds: range) -> None:
    terrains = DECEPTIVE, SMOOTH, RUGGED
    setups = {"`greedy`": ("greedy", False), "`evolve`": ("evolve", False)}
    rows = (
        [
            f"{label}, {calls} calls",
            *(cell(simulate(seeds, WithFeature, *setup, calls, each)[0]) for each in terrains),
        ]
        for calls in (CALLS, 5 * CALLS)
        for label, setup in (setups | {"`evolve.features`": ("evolve", True)}).items()
    )
    print_table("Cells", ["Search", *(each.name for each in terrains)], rows)


def mixes(seeds: range) -> None:
    strong, usual, poor = Model("strong", 3), Model("usual", 1), Model("poor", -3)
    dear = strong._replace(price=10)
    cases = {
        "Strong, usual and poor; one price": ((strong, usual, poor), True),
        "Two usual ones; one price": ((usual, usual._replace(name="other")), True),
        "Usual, and strong at ten times the price; equal dollars": ((dear, usual), False),
        "The same at equal calls": ((dear, usual), True),
    }

    def row(label: str, models: tuple[Model, ...], by_calls: bool) -> list[str]:
        alone = (simulate(seeds, Mixed, (each,), False, by_calls)[0] for each in models)
        best = max(alone, key=statistics.fmean)
        even, adaptive = (simulate(seeds, Mixed, models, on, by_calls)[0] for on in (False, True))
        share = statistics.fmean(adaptive) / statistics.fmean(best)
        verdict = f"{share:.2f}: {'met' if share >= MIX_AIM else 'missed'}"
        return [label, *map(cell, (best, even, adaptive)), verdict]

    header = [
        "Models",
        "The best alone",
        "Even mix",
        "Adaptive mix",
        f"Over the best; aim {MIX_AIM}",
    ]
    print_table("The mix", header, (row(label, *case) for label, case in cases.items()))


def main() -> None:
    parts = {each.__name__: each for each in (fronts, cells, mixes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50, help="for each figure (default: 50)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", choices=parts)
    asked = parser.parse_args()
    for part in [parts[asked.only]] if asked.only else parts.values():
        part(range(asked.first_seed, asked.first_seed + asked.seeds))


if __name__ == "__main__":
    main()
