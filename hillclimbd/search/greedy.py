"""The `greedy` strategy: mend what just broke, draft a few approaches, improve the best."""

import itertools
from typing import Literal, NamedTuple

from hillclimbd.model.run import Site
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.tree import Tree

_DRAFTS = 3
_DEBUG_DEPTH = 3
# A parent whose last children were all copies has nothing more to give.
_STALE_AFTER = 3
# Older faults are no longer worth a call: the search has moved on.
_BROKEN_WINDOW = 64


class Choice(NamedTuple):
    operator: Literal["draft", "debug", "improve"]
    parent: Candidate | None = None


def choose(tree: Tree, site: Site) -> Choice:
    blind, stated = site.blind, site.settings.greedy
    drafts = (0 if blind else _DRAFTS) if stated.drafts is None else stated.drafts
    depth = (0 if blind else _DEBUG_DEPTH) if stated.debug_depth is None else stated.debug_depth

    for broken in itertools.islice(reversed(tree.broken.values()), _BROKEN_WINDOW):
        if not broken.live_children and broken.repairs < depth:
            return Choice("debug", broken)
    if tree.living_drafts < drafts:
        return Choice("draft")

    # A blind agent repeats itself by chance, which says nothing about the parent.
    fresh = (each for each in tree.ranked() if blind or each.copies_in_a_row < _STALE_AFTER)
    leader = next(fresh, None)
    if leader is None:
        return Choice("draft")
    idle = (each for each in itertools.chain([leader], fresh) if not each.live_children)
    return Choice("improve", next(idle, leader))
