"""The `greedy` strategy: draft a few approaches and improve the best; combine them at the end."""

import itertools
import random

from hillclimbd.model.base import Count, Model
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Tree
from hillclimbd.strategies.base import Choice, Strategy

_DRAFTS = 3
# A parent is skipped once this many of its children in a row were copies.
_STALE_AFTER = 3
# A new approach seldom beats a polished one at once, so it is improved this often regardless.
_TURNS_OF_A_NEW_APPROACH = 3
_ENSEMBLE_FROM = 0.8
_ENSEMBLE_MEMBERS = 3
_ENSEMBLE_TRIES = 2


class GreedySettings(Model):
    drafts: Count | None = None
    stall: Count = 8
    ensemble: bool = True


class Greedy(Strategy[GreedySettings]):
    name = "greedy"
    settings_type = GreedySettings

    def __init__(self, tree: Tree, context: RunContext) -> None:
        super().__init__(tree, context)
        # The best candidate of the latest new approach, and the turns that it has left.
        self._newcomer: Candidate | None = None
        self._turns_left = 0
        self._ensembles: dict[str, Candidate] = {}

    def observe(self, candidate: Candidate) -> None:
        newcomer = self._newcomer
        if candidate.operator == "ensemble":
            self._ensembles[candidate.id] = candidate
        elif candidate.origin.pivot and candidate.score is not None:
            self._newcomer, self._turns_left = candidate, _TURNS_OF_A_NEW_APPROACH
        elif newcomer and candidate.parent == newcomer.id:
            self._turns_left -= 1
            if self.tree.beats(candidate.trial, newcomer.trial):
                self._newcomer = candidate

    def choose(self, progress: float, rng: random.Random) -> Choice:
        tree, settings, blind = self.tree, self.settings, self.context.blind
        if broken := self.next_to_debug():
            return Choice("debug", broken)
        if progress >= _ENSEMBLE_FROM and not blind and (members := self._ensemble_members()):
            return Choice("ensemble", members[0], tuple(members[1:]))
        drafts = (0 if blind else _DRAFTS) if settings.drafts is None else settings.drafts
        # Gains in a repository add up, so drafts there are only attempts that forgo them.
        if tree.problem.repository:
            if tree.tally.attempts < (settings.drafts or 0):
                return Choice("draft")
        elif tree.tally.living_drafts < drafts:
            return Choice("draft")
        if self._turns_left > 0 and self._newcomer and not self._newcomer.live_children:
            return Choice("improve", self._newcomer)
        if not blind and 0 < settings.stall <= tree.tally.since_change:
            return Choice("draft", pivot=True)

        if member := self.draw_from_front(rng):
            return Choice("improve", member)

        # A blind agent repeats itself by chance, which says nothing about the parent.
        fresh = (each for each in tree.ranked() if blind or each.copies_in_a_row < _STALE_AFTER)
        leader = next(fresh, None)
        return Choice("improve", leader) if leader else Choice("draft")

    def _ensemble_members(self) -> list[Candidate]:
        tried = self._ensembles.values()
        if (
            not self.settings.ensemble
            or len(tried) >= _ENSEMBLE_TRIES
            or any(each.status == "passing" for each in tried)
            or any(each.operator == "ensemble" for each in self.tree.unsettled.values())
        ):
            return []
        members = list(itertools.islice(self.tree.ranked(), _ENSEMBLE_MEMBERS))
        return members if len(members) > 1 else []
