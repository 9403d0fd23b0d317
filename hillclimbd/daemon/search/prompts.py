"""The data for the prompt templates. The runner adds the files, which the daemon never reads."""

import itertools
from typing import NamedTuple

from hillclimbd.daemon.search import limits, trimming
from hillclimbd.daemon.search.state import RunState
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.problem import ProblemText
from hillclimbd.model.prompt_templates import render
from hillclimbd.model.routes import Route
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.steps import DIFF_BYTES, PROFILE_BYTES, REVIEWED_BYTES, Prompt, PromptSource

# Edits would save little here, and small models garble them.
_SHORT_PROGRAM_BYTES = 1500
_LISTED_CANDIDATES = 5
_LISTED_PATHS = 20
_LISTED_MISSES, _LISTED_MEMBERS, _LISTED_BANS = 3, 12, 20
_MAX_NOTE_CHARACTERS = 200

Data = dict[str, object]


class PromptDraft(NamedTuple):
    """A prompt without its opening and its closing, and the two templates that give those."""

    templates: list[str]
    data: Data
    frame: Prompt

    def with_texts(self, opening: str, closing: str) -> Prompt:
        return self.frame.model_copy(update={"opening": opening, "closing": closing})

    def rendered(self) -> Prompt:
        """By our own templates."""
        return self.with_texts(*(render(name, **self.data) for name in self.templates))


def attempt_prompt(
    state: RunState, brief: ProblemText, candidate: Candidate, route: Route
) -> PromptDraft:
    start = state.searches[candidate.search].tree.starting_point(candidate)
    repository = state.context.problem.repository
    prefix, listed = ("repository_", repository.listing_bytes or 0) if repository else ("", 0)
    frame = Prompt(
        start=_source(start) if start else None,
        inspirations=[_source(state.candidate(name)) for name in candidate.origin.inspirations],
        other_bytes=listed + (DIFF_BYTES + PROFILE_BYTES) * bool(repository),
    )
    data = prompt_data(state, brief, candidate, route)
    return PromptDraft([f"{prefix}opening", f"{prefix}rules"], data, frame)


def review_prompt(state: RunState, candidate: Candidate) -> PromptDraft:
    """The model is shown the whole change, since what a cheat needs may come from a parent."""
    whole = trimming.untrimmed(state.searches[candidate.search].tree, candidate)
    shown = [candidate] if whole is candidate else [candidate, whole]
    own, *untrimmed = (_source(each).model_copy(update={"code_bytes": 0}) for each in shown)
    other_bytes = REVIEWED_BYTES + DIFF_BYTES * len(untrimmed)
    frame = Prompt(inspirations=untrimmed, start=own, other_bytes=other_bytes)
    data: Data = {
        "repository": _repository(state),
        "trimmed": bool(untrimmed),
        "bans": _bans(state),
    }
    return PromptDraft(["review", "review_rules"], data, frame)


def feedback(replicate: Measurement, tree: Tree, context: RunContext) -> str:
    """For `hillclimb try`, whose one run only hints at how the limits will be judged."""
    values = (
        (each, limits.value_in(replicate, each.name, tree.problem), bound)
        for each, bound in limits.bounds(tree)
    )
    misses = (limit.miss(value, bound) for limit, value, bound in values if value is not None)
    told = [render("feedback", replicate=_replicate(replicate, context))]
    return "\n\n".join(told + [f"In this run, {each.text}." for each in misses if each])


def prompt_data(state: RunState, brief: ProblemText, candidate: Candidate, route: Route) -> Data:
    """Only what agents may know goes in, so no template can show a holdout score."""
    context, tree = state.context, state.searches[candidate.search].tree
    problem, settings = context.problem, context.settings
    start = tree.starting_point(candidate)
    lessons = state.lessons.current() if settings.learning.enabled else []
    return {
        "problem": {
            **brief.model_dump(),
            **problem.model_dump(include={"metric", "n_replicates", "result", "solution"}),
            "interface": state.setup.interface if state.setup else "",
            "direction": problem.objective.direction,
            "tests": problem.unit_tests and problem.unit_tests.root,
            "holdout": context.uses_holdout,
        },
        "repository": _repository(state),
        "limits": {
            "time_s": context.time_limit_s,
            "cpus": settings.concurrency.solution_cpus,
            "memory_bytes": settings.concurrency.solution_memory,
            "disk_bytes": settings.concurrency.solution_disk,
            "gpus": settings.concurrency.solution_gpus,
            "network": problem.allow_network,
            "tries": settings.budget.max_tries,
        },
        "operator": candidate.operator,
        "pivot": candidate.origin.pivot,
        "instruction": candidate.origin.instruction,
        "parent": candidate.parent and _parent(tree.candidates[candidate.parent], context),
        "best": [_candidate(each) for each in itertools.islice(tree.ranked(), _LISTED_CANDIDATES)],
        "lessons": [lesson.model_dump() for lesson in lessons],
        "hints": list(state.hints.values()),
        "bans": _bans(state),
        "require": [{**dict(limit), "bound": bound} for limit, bound in limits.bounds(tree)],
        "misses": [
            _candidate(c) for c in tree.recent if c.trial.standing.missed and not c.rejected
        ][-_LISTED_MISSES:],
        "objectives": [each.model_dump() for each in problem.objectives],
        "front": _front(tree, candidate),
        "tuning": settings.tuning.budget != 0,
        "direct_model": route.direct,
        "is_short": not start or start.files.code_bytes < _SHORT_PROGRAM_BYTES,
    }


def _bans(state: RunState) -> list[str]:
    own = (
        event.why or ((note := state.candidate(name).headline) and f"what {name} did: {note:.200}")
        for name, event in state.rejections.items()
    )
    return list(dict.fromkeys([*state.earlier_bans, *filter(None, own)]))[-_LISTED_BANS:]


def _front(tree: Tree, candidate: Candidate) -> list[Data]:
    """Of a long one: its ends, the parent, and members at even steps."""
    members = list(tree.front)
    step = len(members) // _LISTED_MEMBERS + 1
    return [
        _candidate(member) | {"score": trial.adjusted_score, "metrics": trial.standing.metrics}
        for number, (member, trial) in enumerate(members)
        if number % step == 0 or number == len(members) - 1 or member.id == candidate.parent
    ]


def _repository(state: RunState) -> Data | None:
    repository, baseline = state.context.problem.repository, state.setup and state.setup.baseline
    if not (repository and baseline):
        return None
    told = {"goal", "setup", "build", "test", "bench", "profile", "edit", "metric", "subfolder"}
    return {
        **repository.model_dump(include=told),
        **baseline.model_dump(include={"scored_by", "same_output"}),
        "cases": len(baseline.cases),
        "holdout": state.context.uses_holdout_bench,
        "reviewed": bool(state.context.reviewer),
        "named": [p for p, why in repository.protected.items() if why in ("test", "bench")][
            :_LISTED_PATHS
        ],
    }


def _candidate(candidate: Candidate) -> Data:
    trial = candidate.trial
    return {
        "id": candidate.id,
        "operator": candidate.operator,
        "score": candidate.score,
        "challenge": trial.challenge and trial.challenge.model_dump(),
        "stages_skipped": trial.stages_skipped,
        "metrics": trial.standing.metrics,
        "shortfall": trial.standing.shortfall,
        "note": candidate.headline[:_MAX_NOTE_CHARACTERS],
    }


def _parent(parent: Candidate, context: RunContext) -> Data:
    trial = parent.trial
    failed_tests = trial.failed_tests
    run = failed_tests or (trial.typical if trial.replicates else None)
    heaviest = None if failed_tests else trial.oversubscribed
    return _candidate(parent) | {
        "failed": bool(trial.failure),
        "failed_tests": bool(failed_tests),
        "reason": parent.reason,
        "params_error": parent.files.params_error,
        "scores": trial.scores,
        "replicate": run and _replicate(run, context, heaviest),
    }


def _replicate(run: Measurement, context: RunContext, heaviest: Measurement | None = None) -> Data:
    """`heaviest` is an oversubscribed replicate of the same trial."""
    heavy = heaviest or (run if "oversubscribed" in run.flags else None)
    with_report = context.problem.report_in_prompts
    return {
        **run.model_dump(include={"error", "wall_s", "denials"}),
        "overload": heavy and {"mark": heavy.load_mark, "load": heavy.load, "cpus": heavy.cpus},
        "disturbed": "disturbed" in run.flags,
        "metrics": run.metrics if with_report else {},
        "report": run.report if with_report else "",
        "output": run.output.strip(),
    }


def _source(candidate: Candidate) -> PromptSource:
    return PromptSource(
        search=candidate.search,
        candidate=candidate.id,
        values=candidate.trial.values,
        summary=f"{candidate.search}/{render('summary', candidate=_candidate(candidate))}",
        code_bytes=candidate.files.code_bytes,
    )
