"""A run's definition. Its journal stores these types, so their keys are a file format."""

import math
import weakref
from functools import lru_cache
from typing import Annotated

from pydantic import Field, PlainSerializer, PlainValidator

from hillclimbd.model.base import Model
from hillclimbd.model.conclusions import Lesson
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.routes import Route, Routes, distinct
from hillclimbd.model.settings import Needs, StoredSettings
from hillclimbd.model.stored import as_stored
from hillclimbd.model.visible_gpus import VisibleGpus

_CONTEXTS_IN_USE = 64
_PREPARING_COMMANDS = 4


class User(Model):
    uid: int
    name: str


class RunContext(Model):
    """All that a runner needs to act for a run. Steps include it, so a runner can restart."""

    run_id: str
    project: str
    folder: str
    source: str
    # The problem's data folder, where the user has it.
    data: str | None = None
    python: str
    problem: Annotated[Problem, as_stored(Problem)]
    settings: StoredSettings
    routes: Routes
    # The hash of the verifier and its data. Scores compare only between runs that share it.
    scoring_digest: str = ""
    visible_gpus: VisibleGpus = None

    @property
    def blind(self) -> bool:
        """Whether no agent reads its prompt, so that none can draft or debug."""
        return all(route.kind == "blind" for mix in self.routes.values() for route in mix)

    def needs(self, timed: bool = True) -> Needs:
        """`timed` is false for what gives no score, and so never has the machine to itself."""
        alone = timed and self.problem.isolation == "machine"
        return self.settings.concurrency.needs(alone, self.visible_gpus)

    @property
    def can_share_a_core(self) -> bool:
        """Two programs cannot share what is reserved for one, and CPU time hides more cores."""
        needs = self.needs()
        return needs.cores == 1 and not (needs.gpus or needs.memory_bytes)

    @property
    def uses_holdout(self) -> bool:
        return self.problem.holdout and self.settings.holdout.enabled

    @property
    def uses_holdout_bench(self) -> bool:
        repository = self.problem.repository
        return bool(repository and repository.holdout_bench) and self.settings.holdout.enabled

    @property
    def reviewer(self) -> Route | None:
        """The model that reviews a repository's would-be leaders."""
        if not self.problem.repository or self.problem.repository.no_review:
            return None
        routes = *self.routes.get("improve", ()), *distinct(self.routes)
        return next((route for route in routes if route.uses_model), None)

    @property
    def preparation_s(self) -> float:
        """How long a step may take to copy, set up and build a repository before its own work."""
        return (
            _PREPARING_COMMANDS
            * self.settings.budget.exec_timeout_s
            * bool(self.problem.repository)
        )

    @property
    def time_limit_s(self) -> float:
        """The limit on one replicate: the problem's or the run's, whichever is shorter."""
        return min(self.problem.time_limit_s or math.inf, self.settings.budget.exec_timeout_s)


# Keyed by identity, since a context holds lists and so has no hash.
_texts: dict[int, str] = {}
_parse = lru_cache(_CONTEXTS_IN_USE)(RunContext.model_validate_json)


def _as_text(context: RunContext) -> str:
    if id(context) not in _texts:
        _texts[id(context)] = context.model_dump_json()
        weakref.finalize(context, _texts.pop, id(context))
    return _texts[id(context)]


def _as_context(value: RunContext | str) -> RunContext:
    return value if isinstance(value, RunContext) else _parse(value)


# JSON form of the run context, cached so that it is serialized once and parsed once.
ContextJson = Annotated[RunContext, PlainValidator(_as_context), PlainSerializer(_as_text)]


class InStudy(Model):
    """A run's place in a study."""

    id: str = Field(max_length=200)
    # The number of its combination of a problem and settings, and of its turn within that.
    group: int
    repeat: int
    # Those that the study varies.
    settings: dict[str, str | None]


class RunSpec(Model):
    context: RunContext
    name: str
    owner: User
    created_at: float
    # Orders runs by creation, even if the clock is set back.
    number: int = 0
    brief: ProblemText
    seed_count: int
    # From the last run on this problem in this project.
    lessons: list[Lesson] = Field(default_factory=list)
    # Why the owner rejected candidates of earlier runs on it.
    bans: list[str] = Field(default_factory=list)
    study: InStudy | None = None

    @property
    def searches(self) -> list[str]:
        count = self.context.settings.concurrency.parallel_searches
        return [f"s{number}" for number in range(1, count + 1)]
