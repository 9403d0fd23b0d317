"""What a user's strategy is shown, and what its answer must be. No holdout score is among it."""

from typing import Any

from pydantic import Field

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimbd.model.base import Model
from hillclimbd.model.routes import AgentOperator
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.validation import validate
from hillclimbd.strategies.base import Choice


class _Answer(Model):
    operator: AgentOperator | None = None
    parent: str | None = None
    inspirations: list[str] = Field(default_factory=list, max_length=10)
    instruction: str | None = Field(default=None, max_length=10_000)


def describe(tree: Tree, candidate: Candidate) -> dict[str, Any]:
    """The keys are the fields of `Candidate` in runner/extensions/strategy_api.py."""
    trial, passed = candidate.trial, candidate.score is not None
    run = trial.typical if trial.replicates else None
    counts = passed and candidate.written and not candidate.rejected
    return {
        "id": candidate.id,
        "operator": candidate.operator,
        "parent": candidate.parent,
        "status": "rejected" if candidate.rejected else candidate.status,
        "score": trial.adjusted_score if passed else None,
        "metrics": (run.metrics if run else {}) | trial.standing.metrics,
        "instances": run.instances if run else {},
        "within_limits": passed and not trial.standing.missed,
        "params": trial.values,
        "notes": candidate.headline,
        "reason": candidate.reason,
        "instruction": candidate.origin.instruction,
        "children": candidate.children,
        "rank": [min(each, 1e308) for each in tree.rank(trial)] if counts else None,
    }


def question(tree: Tree, progress: float, seed: str) -> dict[str, Any]:
    best = next(tree.ranked(), None)
    return {
        "best": best and best.id,
        "front": list(dict.fromkeys(candidate.id for candidate, _ in tree.front)),
        "progress": min(progress, 1.0),
        "higher_is_better": tree.problem.higher_is_better,
        "seed": seed,
    }


def read_choice(tree: Tree, returned: dict[str, Any], file: str) -> Choice:
    source = f"`choose` in {file} returned {returned!r:.300}"

    def refuse(fault: str) -> FailedPrecondition:
        return FailedPrecondition(f"{source}: {fault}. Mend it.", reason_code="strategy_failed")

    def find(name: str) -> Candidate:
        if not (candidate := tree.candidates.get(name)):
            raise refuse(f"there is no candidate {name!r:.40}")
        if not (candidate.written and candidate.settled):
            raise refuse(f"{name} {'is still pending' if candidate.written else 'has no code'}")
        return candidate

    try:
        answer = validate(_Answer, returned, source)
    except InvalidArgument as fault:
        raise FailedPrecondition(str(fault), reason_code="strategy_failed") from None
    parent = None if answer.parent is None else find(answer.parent)
    shown = tuple(
        each for each in map(find, dict.fromkeys(answer.inspirations)) if each is not parent
    )
    implied: AgentOperator = (
        "draft" if not parent else "debug" if parent.score is None else "improve"
    )
    operator = answer.operator or implied
    if (operator == "draft") == bool(parent):
        raise refuse("a draft has no parent" if parent else f"{operator} needs a parent")
    if operator == "ensemble" and not shown:
        raise refuse("ensemble needs inspirations to combine the parent with")
    return Choice(operator, parent, shown, instruction=answer.instruction or "")
