"""The made-up half of the search simulation: programs, what they are worth, and who writes them."""

import copy
import itertools
import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hillclimbd.model.conclusions import Lesson
from hillclimbd.model.events import CandidateOpened

CHOICES, OPTIONS = 24, 4
MOST_EDITS = 3
CHANCE_TO_BORROW = 0.5
CHANCE_TO_BREAK = 0.15
CHANCE_TO_MEND = 0.7

# The option that a program takes for each of its design choices.
Design = tuple[int, ...]


class Program(NamedTuple):
    design: Design
    broken: bool = False


class Edit(NamedTuple):
    choice: int
    option: int


class Terrain(NamedTuple):
    name: str
    # How many choices are only good or bad together. With 1, there is no local optimum.
    coupled: int = 1
    # The standard deviation of one replicate.
    noise: float = 0.0
    replicates: int = 1
    # Each step toward the best programs loses, until the last few.
    deceptive: bool = False


SMOOTH = Terrain("Smooth")
RUGGED = Terrain("Rugged", coupled=3)
NOISY = Terrain("Noisy", noise=0.05, replicates=3)
DECEPTIVE = Terrain("Deceptive", deceptive=True)

# What a program gains in a deceptive landscape, by how many of its first choices take option 0.
TRAP = (0, -1, -2, -3, -4, 12, 12)


def trap_depth(program: Program) -> int:
    return program.design[: len(TRAP) - 1].count(0)


class Landscape:
    """A sum of random tables, one for each group of coupled choices, so its optimum is known."""

    def __init__(self, terrain: Terrain, rng: random.Random) -> None:
        self._terrain = terrain
        combinations = list(itertools.product(range(OPTIONS), repeat=terrain.coupled))
        self._tables = {
            start: {combination: rng.gauss() for combination in combinations}
            for start in range(0, CHOICES, terrain.coupled)
        }
        for start in range(len(TRAP) - 1) if terrain.deceptive else ():
            del self._tables[start]
        self.baseline = Program(_random_design(rng))
        self._zero = self._total(self.baseline.design)
        self._optimum = sum(max(table.values()) for table in self._tables.values())
        self._optimum += max(TRAP) * terrain.deceptive

    def correlated(self, correlation: float, rng: random.Random) -> "Landscape":
        """Return a second measure of the same programs."""
        other, own_share = copy.copy(self), math.sqrt(1 - correlation**2)
        other._tables = {
            start: {
                key: correlation * term + own_share * rng.gauss() for key, term in table.items()
            }
            for start, table in self._tables.items()
        }
        other._zero = other._total(self.baseline.design)
        other._optimum = sum(max(table.values()) for table in other._tables.values())
        return other

    def true_value(self, program: Program) -> float:
        """The baseline is worth 0 and the best possible program 1."""
        return (self._total(program.design) - self._zero) / (self._optimum - self._zero)

    def measure(self, program: Program, rng: random.Random) -> float | None:
        if program.broken:
            return None
        return rng.gauss(self.true_value(program), self._terrain.noise)

    def _total(self, design: Design) -> float:
        size = self._terrain.coupled
        terms = (table[design[start : start + size]] for start, table in self._tables.items())
        return sum(terms) + TRAP[trap_depth(Program(design))] * self._terrain.deceptive


class Agent:
    """Knows only what a prompt would hold, and keeps nothing from one call to the next."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng

    def write(
        self,
        task: CandidateOpened,
        parent: Program | None,
        inspirations: Sequence[Program],
        lessons: Sequence[Lesson],
    ) -> tuple[Program, str]:
        """Return a program and the notes on it."""
        if parent is None:
            # A pivot is asked for another road, so it leaves aside what has worked so far.
            design, notes = self._draft([] if task.pivot else lessons), "a new approach"
        elif task.operator == "debug":
            return Program(parent.design, self._rng.random() >= CHANCE_TO_MEND), "a repair"
        elif task.operator == "ensemble":
            design, notes = _majority([parent, *inspirations]), "a blend"
        else:
            edits = self._choose_edits(parent.design, inspirations, lessons)
            design = _edited(parent.design, edits)
            notes = ", ".join(f"{choice}={option}" for choice, option in edits)
        return Program(design, self._rng.random() < CHANCE_TO_BREAK), notes

    def _draft(self, lessons: Sequence[Lesson]) -> Design:
        gained = _noted_edits(lessons, gained=True)
        borrowed = [edit for edit in gained if self._rng.random() < CHANCE_TO_BORROW]
        return _edited(_random_design(self._rng), borrowed)

    def _choose_edits(
        self, design: Design, inspirations: Sequence[Program], lessons: Sequence[Lesson]
    ) -> list[Edit]:
        in_vain = set(_noted_edits(lessons, gained=False))
        shown = [Edit(*pair) for program in inspirations for pair in enumerate(program.design)]
        sources = [
            [edit for edit in source if design[edit.choice] != edit.option]
            for source in (_noted_edits(lessons, gained=True), shown)
        ]
        sources = list(filter(None, sources))

        count = self._rng.randint(1, MOST_EDITS)
        edits: dict[int, Edit] = {}
        while len(edits) < count:
            if sources and self._rng.random() < CHANCE_TO_BORROW:
                edit = self._rng.choice(self._rng.choice(sources))
            else:
                edit = Edit(self._rng.randrange(CHOICES), self._rng.randrange(OPTIONS))
            if design[edit.choice] != edit.option and edit not in in_vain:
                edits[edit.choice] = edit
        return list(edits.values())


def _random_design(rng: random.Random) -> Design:
    return tuple(rng.choices(range(OPTIONS), k=CHOICES))


def _edited(design: Design, edits: Sequence[Edit]) -> Design:
    options = dict(edits)
    return tuple(options.get(choice, option) for choice, option in enumerate(design))


def _majority(programs: Sequence[Program]) -> Design:
    """A tie goes to the first program, which is the best."""
    columns = zip(*(program.design for program in programs), strict=True)
    return tuple(Counter(options).most_common(1)[0][0] for options in columns)


def _noted_edits(lessons: Sequence[Lesson], gained: bool) -> list[Edit]:
    """A lesson without a gain, such as that of a crash, says nothing about its edits."""
    notes = (each.note for each in lessons if each.gain is not None and (each.gain > 0) == gained)
    pairs = re.findall(r"(\d+)=(\d+)", " ".join(notes))
    return [Edit(int(choice), int(option)) for choice, option in pairs]
