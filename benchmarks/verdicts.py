"""How often is a verdict wrong, and how many real gains does a search keep? A seeded simulation.

Challenges and verdicts are those of the real search code. docs/verdicts.md has the method.
"""

import argparse
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.simulated import Verifier, print_table, simulated_run
from hillclimbd.daemon.search import stop_conditions
from hillclimbd.model.conclusions import Interval, Verdict
from hillclimbd.model.events import CandidateOpened
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.settings import RunSettings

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


def search(
    machine: Machine, edits: Sequence[float], seed: int, run_s: float = QUICK_S, **problem: Any
) -> Result:
    """Each attempt multiplies its parent's true value by the next of the `edits`."""
    stated = {"budget": {"max_evaluations": len(edits)}, "seed": seed}
    state = simulated_run(RunSettings.model_validate(stated), **problem)
    climbing, rng = state.searches["s1"], random.Random(seed)
    values, runs = {"c000": 1.0}, machine(rng)

    def measure(candidate: Candidate) -> float:
        return next(runs)(values[candidate.id])

    verifier, tree = Verifier(state, measure, run_s, rng), climbing.tree
    state.apply(CandidateOpened(search="s1", candidate="c000", operator="baseline", digest="c000"))
    verifier.score(tree.candidates["c000"], 0)
    for edit in edits:
        state.apply(opened := state.next_attempt(climbing, 0))
        candidate = tree.candidates[opened.candidate]
        values[candidate.id] = values[tree.starting_point(candidate).id] * edit
        written = AttemptOutcome(agent="command", started_at=0, ended_at=0, digest=candidate.id)
        state.apply(candidate.call_ended(written, 0))
        verifier.score(candidate, stop_conditions.progress(state, tree, 0))
    verifier.conclude(climbing, verifier.runs * run_s)
    truth = values[state.selected.candidate.id]
    return Result(climbing.verdict, climbing.ending.ratio, truth, verifier.runs)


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
        "Gains kept, of 20",
        ["A run takes", "In net", "At least 15", "Verifier runs"],
        [
            *(kept(f"{run_s:g} s", run_s) for run_s in (QUICK_S, 0.05, 0.1, 0.5, SLOW_S)),
            kept("Any time, by first scores alone", QUICK_S, confirm_replicates=0),
        ],
    )


if __name__ == "__main__":
    main()
