"""The next attempt of a search: a strategy's choice, held to the user's steering."""

import random

from hillclimbd.daemon.search.state import RunState, SearchState
from hillclimbd.model import events
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Tree
from hillclimbd.strategies.base import Choice
from hillclimbd.strategies.greedy import Greedy


def next_attempt(
    state: RunState, search: SearchState, progress: float, choice: Choice | None = None
) -> events.CandidateOpened:
    """Return the event that would open the search's next candidate. The same until it is.

    A `choice` is that of a user's strategy.
    """
    tree, settings = search.tree, state.context.settings
    is_ours = choice is None
    choice = choice or search.strategy.choose(progress, random.Random(seed_for(state, search)))
    if tree.problem.repository and choice.operator == "draft":
        # There is no writing from nothing. Even a new approach keeps the gains so far.
        parent = tree.best if choice.pivot else tree.baseline.candidate
        choice = choice._replace(operator="improve", parent=parent)
    choice = _steered(choice, tree)
    shown = list(choice.inspirations)
    stall = Greedy.settings_in(state.context).stall  # It holds for `evolve` too.
    stalled = is_ours and (choice.pivot or 0 < stall <= tree.tally.since_best)
    if (
        stalled
        and settings.learning.enabled
        and not tree.focus
        and (rival := _best_elsewhere(state, search))
    ):
        shown.append(rival)
    return events.CandidateOpened(
        search=search.name,
        candidate=tree.next_id,
        operator=choice.operator,
        parent=choice.parent.id if choice.parent else None,
        inspirations=[] if state.context.blind else [each.name for each in shown],
        pivot=choice.pivot,
        island=choice.island,
        instruction=choice.instruction,
    )


def seed_for(state: RunState, search: SearchState) -> str:
    return f"{state.context.settings.seed}/{search.name}/{search.tree.next_id}"


def _best_elsewhere(state: RunState, search: SearchState) -> Candidate | None:
    others = (each.tree.best for each in state.searches.values() if each is not search)
    written = (best for best in others if best and best.by_agent)
    return min(written, key=lambda best: search.tree.rank(best.trial), default=None)


def _steered(choice: Choice, tree: Tree) -> Choice:
    """Hold any strategy's choice to the user's focus and rejections."""
    shown = tuple(filter(tree.may_build_on, choice.inspirations))
    is_allowed = tree.may_build_on(choice.parent) if choice.parent else not tree.focus
    if is_allowed and (shown or choice.operator != "ensemble"):
        return choice._replace(inspirations=shown)
    if best := next(tree.ranked(in_focus=True), None):
        return Choice("improve", best, island=choice.island)
    if tree.focus:
        return Choice("debug" if tree.focus.score is None else "improve", tree.focus)
    return (
        Choice("improve", tree.baseline.candidate) if tree.problem.repository else Choice("draft")
    )
