"""The steps that only a repository needs."""

from hillclimbd.model.outcomes import Written
from hillclimbd.model.params import Values
from hillclimbd.model.repository import BaselineCheck, Part
from hillclimbd.model.steps import Assignment, CandidateRef, InRun, Placed, Step

_MOST_COMMANDS_IN_A_CHECK = 24


class CheckRepository(InRun, Placed, Step[BaselineCheck]):
    """Build, test and time the baseline, and a broken copy of it. Streams lines of progress."""

    @property
    def longest_s(self) -> float:
        return _MOST_COMMANDS_IN_A_CHECK * self.context.settings.budget.exec_timeout_s


class Build(Assignment, Placed, Step[None]):
    """Build a candidate ahead of a pair, so that no build comes between the pair's runs."""

    @property
    def longest_s(self) -> float:
        return self.context.preparation_s + self.context.settings.budget.exec_timeout_s


class KeepTry(Step[None]):
    """Store an agent's change as it is now, for `hillclimb try` to measure."""

    try_token: str


class Trim(CandidateRef, Step[Written]):
    """Make a candidate of another's change, without some of its parts."""

    parent: str
    values: Values | None
    dropped: list[Part]


class RemoveWorkFolders(InRun, Step[None]):
    """Remove the copies in which candidates were written and built."""
