"""How often is a verdict wrong, and how many real gains does a search keep? A seeded simulation.

Challenges and verdicts are those of the real search code. docs/verdicts.md has the method.
"""

import argparse
import asyncio
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.simulated import Simulation, print_table
from hillclimb_client.protocol.replies import Verdict
from hillclimbd.model.conclusions import Interval
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.steps import Assignment

STEP = 1.03
QUICK_S, SLOW_S = 0.02, 2.0

# Yields, for each run in turn, what makes a score of a program's true value.
Machine = Callable[[random.Random], Iterator[Callable[[float], float]]]


def steady(rng: random.Random) -> Iterator[Callable[[float], float]]:
    while True:
        yield lambda value: value * rng.lognormvariate(0, 0.03)


def creeping(rng: random.Random) -> Iterator[Callable[[float], float]]:
    """Every run scores better than the one before, whatever the program."""
    for run in itertools.count():
        yield lambda value, run=run: value * 1.002**run


def wandering(rng: random.Random) -> Iterator[Callable[[float], float]]:
    """The speed holds for about ten runs, and then jumps within a factor of 1.8."""
    speed = 1.0
    while True:
        speed = 1.8 ** rng.random() if rng.random() < 0.1 else speed
        yield lambda value, speed=speed: value * speed * rng.lognormvariate(0, 0.01)


def heavy_tailed(rng: random.Random) -> Iterator[Callable[[float], float]]:
    """Noise of Cauchy's distribution, which has no mean, and only ever slows a run down."""
    while True:
        yield lambda value: value / (1 + 0.02 * math.tan(rng.random() * math.pi / 2))


def whole_numbers(rng: random.Random) -> Iterator[Callable[[float], float]]:
    """Scores of about 20, so that most pairs tie."""
    while True:
        yield lambda value: float(math.floor(20.3 * value + rng.random()))


MACHINES: dict[str, Machine] = {
    "3% noise": steady,
    "Steady drift": creeping,
    "Speed jumps by up to 1.8": wandering,
    "Heavy tails": heavy_tailed,
    "Ties": whole_numbers,
}


class Result(NamedTuple):
    verdict: Verdict | None
    ratio: Interval | None
    # The result's true value over the baseline's.
    truth: float
    runs: int

    @property
    def net_steps(self) -> int:
        return round(math.log(self.truth, STEP))


class EditSequence(Simulation):
    """Each attempt multiplies its parent's true value by the next of the `edits`."""

    def __init__(
        self, machine: Machine, edits: Sequence[float], seed: int, run_s: float, **problem: Any
    ) -> None:
        stated = {"budget": {"max_evaluations": len(edits)}, "seed": seed}
        super().__init__(RunSettings.model_validate(stated), **problem)
        self.values = {"c000": 1.0}
        self._edits = iter(edits)
        self._runs = machine(self.chance)
        self._run_s = run_s

    async def call_agent(self, candidate: Candidate) -> dict[str, Any]:
        parent = self.run.state.searches["s1"].tree.starting_point(candidate)
        self.values[candidate.id] = self.values[parent.id] * next(self._edits)
        return {"digest": candidate.id}

    async def run_verifier(self, task: Assignment) -> tuple[float, float]:
        await asyncio.sleep(self._run_s)
        return next(self._runs)(self.values[task.candidate]), self._run_s


def search(
    machine: Machine, edits: Sequence[float], seed: int, run_s: float = QUICK_S, **problem: Any
) -> Result:
    simulation = EditSequence(machine, edits, seed, run_s, **problem)
    state = simulation.finish()
    ended, truth = state.searches["s1"], simulation.values[state.selected.candidate.id]
    return Result(ended.verdict, ended.end_event.ratio, truth, simulation.verifier_runs)


def false_gains(machine: Machine, seeds: int, run_s: float = QUICK_S, attempts: int = 30) -> float:
    return fmean(
        search(machine, [1.0] * attempts, n, run_s).verdict == "gain" for n in range(seeds)
    )


def coverage(machine: Machine, seeds: int, run_s: float = QUICK_S) -> tuple[float, float]:
    """With a gain of 10%: the share of intervals that hold the truth, and of gains found."""
    results = [search(machine, [1.0, 1.1, 1.0], seed, run_s) for seed in range(seeds)]
    # Bisection leaves an end this far out.
    held = (r.ratio.low - 1e-6 <= r.truth <= r.ratio.high + 1e-6 for r in results if r.ratio)
    return fmean(held), fmean(each.verdict == "gain" for each in results)


def gains_kept(seeds: int, run_s: float, **problem: Any) -> list[Result]:
    edits = [STEP, 1.0, 1 / STEP] * 20
    return [search(steady, edits, seed, run_s, **problem) for seed in range(seeds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=400, help="for each figure (default: 400)")
    seeds = parser.parse_args().seeds

    def errors(name: str, run_s: float) -> list[str]:
        shares = false_gains(MACHINES[name], seeds, run_s), *coverage(MACHINES[name], seeds, run_s)
        return [name, f"{run_s:g} s", *(f"{share:.1%}" for share in shares)]

    print_table(
        "Errors",
        ["Scores", "A run takes", "Equal, yet `gain`", "Interval holds the truth", "10% found"],
        itertools.starmap(errors, itertools.product(MACHINES, (QUICK_S, SLOW_S))),
    )

    def kept(label: str, run_s: float, **problem: Any) -> list[str]:
        results = gains_kept(seeds // 4, run_s, **problem)
        return [
            label,
            f"{fmean(each.net_steps for each in results):.1f}",
            f"{fmean(each.net_steps >= 15 for each in results):.0%}",
            f"{fmean(each.runs for each in results):.0f}",
        ]

    print_table(
        "Gains kept",
        ["A run takes", "Net gains kept, of 20", "Searches that kept at least 15", "Verifier runs"],
        [
            *(kept(f"{run_s:g} s", run_s) for run_s in (QUICK_S, 0.05, 0.1, 0.5, SLOW_S)),
            kept("Any time, by first scores alone", QUICK_S, confirm_replicates=0),
        ],
    )


if __name__ == "__main__":
    main()
