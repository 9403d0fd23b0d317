"""Which strategy, memory setting and concurrency find the best program? A seeded simulation.

The loop and its decisions are the real ones. The clock, the agent and the scores are made up.
docs/simulation.md has the method.
"""

import argparse
import asyncio
import functools
import itertools
import math
import multiprocessing
import random
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from benchmarks.landscapes import (
    NOISY,
    RUGGED,
    SMOOTH,
    Agent,
    Landscape,
    Program,
    Terrain,
)
from benchmarks.simulated import MAX_JOBS, Simulation, print_table
from hillclimbd.model.events import CandidateOpened
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.steps import Assignment

AUTO_TARGET = 0.95

# Times are log-normal, with these medians.
CALL_S, EVALUATION_S, TIME_SIGMA = 120.0, 30.0, 0.5
# With the default setup, the two budgets buy about the same number of calls.
CALLS, MINUTES = 120, 90
TERRAINS = (SMOOTH, RUGGED, NOISY)
FIXED_PLACES = (1, 4, 10, 20)

Limit = Literal["calls", "time"]
LIMITS: dict[Limit, str] = {
    "calls": f"equal calls ({CALLS})",
    "time": f"equal time ({MINUTES} minutes)",
}


@dataclass(frozen=True)
class Setup:
    strategy: Literal["independent", "greedy", "evolve"] = "greedy"
    memory: bool = True
    searches: int = 1
    # For each search.
    places: int | Literal["auto"] = 4
    limit: Limit = "calls"
    calls: int = CALLS

    def settings(self, seed: int) -> RunSettings:
        stated: dict[str, Any] = {
            "seed": seed,
            "strategy": self.strategy,
            "learning": self.memory,
            "concurrency": {"parallel_searches": self.searches, "parallel_agents": self.places},
            "budget": {"max_evaluations": self.calls // self.searches, "max_cost_usd": self.calls}
            if self.limit == "calls"
            else {"total_s": 60 * MINUTES, "grace_s": 0},
        }
        if self.strategy == "independent":
            only_drafts = {"drafts": 10**9, "ensemble": False}
            stated |= {"strategy": "greedy", "greedy": only_drafts, "debug_depth": 0}
        return RunSettings.model_validate(stated)


class Result(NamedTuple):
    true_value: float
    calls: int
    minutes: float


class LandscapeSearch(Simulation):
    """One run, on a machine that has room for every job."""

    def __init__(self, settings: RunSettings, terrain: Terrain, **options: Any) -> None:
        super().__init__(settings, MAX_JOBS, n_replicates=terrain.replicates, **options)
        seed = settings.seed
        # Every setup meets the same landscapes, so that setups can be compared seed by seed.
        self._landscape = Landscape(terrain, random.Random(f"landscape {seed}"))
        self._agent = Agent(random.Random(f"agent {seed}"))
        self._timing = random.Random(f"timing {seed}")
        self._noise = random.Random(f"noise {seed}")
        self._programs = {f"{s}/c000": self._landscape.baseline for s in self.run.state.searches}
        self._evaluation_s = defaultdict(lambda: self._duration_s(EVALUATION_S))
        self._calls = 0
        self.baseline_digest = repr(self._landscape.baseline)

    def result(self) -> Result:
        selected = self.finish().selected
        assert selected, "the baseline always has a score"
        true_value = self._landscape.true_value(self._programs[selected.candidate.name])
        return Result(true_value, self._calls, self.now_s() / 60)

    async def call_agent(self, candidate: Candidate) -> dict[str, Any]:
        self._calls += 1
        # A copy is never evaluated, so a budget of calls is one of money.
        self.run.cost_cap.empty = self._calls == self.run.context.settings.budget.max_cost_usd
        # Written before the wait, since a call cannot know what is learnt while it runs.
        program, notes = self.write(candidate.origin)
        self._programs[candidate.name] = program
        await asyncio.sleep(self._duration_s(CALL_S))
        # Two failed repairs are two different texts, although their design is the same.
        return {"digest": candidate.name if program.broken else repr(program), "notes": notes}

    def write(self, task: CandidateOpened) -> tuple[Program, str]:
        learns = self.run.context.settings.learning.enabled
        return self._agent.write(
            task,
            parent=self._programs[f"{task.search}/{task.parent}"] if task.parent else None,
            inspirations=[self._programs[name] for name in task.inspirations],
            lessons=self.run.state.lessons.current() if learns else [],
        )

    async def run_verifier(self, task: Assignment) -> tuple[float | None, float]:
        name = f"{task.search}/{task.candidate}"
        if task.split == "validation":  # A candidate's replicates run side by side.
            await asyncio.sleep(self._evaluation_s[name])
        return self._landscape.measure(self._programs[name], self._noise), EVALUATION_S

    def _duration_s(self, median_s: float) -> float:
        return self._timing.lognormvariate(math.log(median_s), TIME_SIGMA)


def simulate_one(setup: Setup, terrain: Terrain, seed: int) -> Result:
    return LandscapeSearch(setup.settings(seed), terrain).result()


@functools.cache
def simulate(setup: Setup, terrain: Terrain, seeds: int) -> list[Result]:
    with multiprocessing.Pool() as pool:
        return pool.map(functools.partial(simulate_one, setup, terrain), range(seeds))


def true_values(setup: Setup, terrain: Terrain, seeds: int) -> list[float]:
    return [result.true_value for result in simulate(setup, terrain, seeds)]


def standard_error(samples: Sequence[float]) -> float:
    return statistics.stdev(samples) / math.sqrt(len(samples))


def compare(factor: str, setups: dict[str, Setup], seeds: int) -> None:
    def row(label: str, setup: Setup) -> list[str]:
        columns = [true_values(setup, terrain, seeds) for terrain in TERRAINS]
        results = [result for terrain in TERRAINS for result in simulate(setup, terrain, seeds)]
        return [
            label,
            *(f"{statistics.fmean(each):.3f} ± {standard_error(each):.3f}" for each in columns),
            f"{statistics.fmean(result.calls for result in results):.0f}",
            f"{statistics.fmean(result.minutes for result in results):.0f}",
        ]

    header = [factor, *(terrain.name for terrain in TERRAINS), "Calls", "Minutes"]
    for limit, budget in LIMITS.items():
        rows = (row(label, replace(setup, limit=limit)) for label, setup in setups.items())
        print_table(f"{factor}, at {budget}", header, rows)


def judge_auto(seeds: int) -> None:
    def row(limit: Limit, terrain: Terrain) -> list[str]:
        fixed = {n: true_values(Setup(places=n, limit=limit), terrain, seeds) for n in FIXED_PLACES}
        best = max(fixed, key=lambda places: statistics.fmean(fixed[places]))
        auto = true_values(Setup(places="auto", limit=limit), terrain, seeds)
        best_mean = statistics.fmean(fixed[best])
        ratio = statistics.fmean(auto) / best_mean
        # The delta method, for a ratio of means whose samples are paired by seed.
        residuals = [own - ratio * other for own, other in zip(auto, fixed[best], strict=True)]
        share = f"{ratio:.3f} ± {standard_error(residuals) / best_mean:.3f}"
        verdict = "met" if ratio >= AUTO_TARGET else "missed"
        return [f"Equal {limit}", terrain.name, str(best), share, verdict]

    print_table(
        f"Aim: `auto` within {1 - AUTO_TARGET:.0%} of the best fixed value",
        ["Budget", "Landscape", "Best fixed value", "`auto` over it", "Aim"],
        itertools.starmap(row, itertools.product(LIMITS, TERRAINS)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50, help="for each figure (default: 50)")
    seeds = parser.parse_args().seeds
    if seeds < 2:
        parser.error("a standard error takes at least 2 seeds")

    print(f"A simulation over {seeds} seeds: the true value of the selected program, as mean ±")
    print("standard error. The baseline is worth 0 and the best possible program 1.\n")
    # The same four places as the default has, so that only the sharing differs.
    two_searches = Setup(searches=2, places=2)
    strategies = {
        # With memory, its samples would not be independent.
        "Independent sampling": Setup("independent", memory=False),
        "`greedy`, memory off": Setup("greedy", memory=False),
        "`greedy`": Setup("greedy"),
        "`evolve`, memory off": Setup("evolve", memory=False),
        "`evolve`": Setup("evolve"),
        # A population needs many calls, so the order of the two may depend on how many there are.
        "`greedy`, concurrency 20": Setup("greedy", places=20),
        "`evolve`, concurrency 20": Setup("evolve", places=20),
    }
    memories = {
        f"`{strategy}`, {word}": replace(two_searches, strategy=strategy, memory=memory)
        for strategy in ("greedy", "evolve")
        for word, memory in (("off", False), ("on", True))
    }
    concurrencies = {str(places): Setup(places=places) for places in FIXED_PLACES}
    compare("Strategy", strategies, seeds)
    compare("Memory in two searches", memories, seeds)
    compare("Concurrency", concurrencies | {"`auto`": Setup(places="auto")}, seeds)
    judge_auto(seeds)


if __name__ == "__main__":
    main()
