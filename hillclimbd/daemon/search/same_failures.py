"""Noticing that all programs fail as the baseline does, so that the fault is not theirs."""

import math
import re

from hillclimbd.model.search.candidate import Candidate

MOST_IN_A_ROW = 3
# These say that a program is wrong, and a hard problem may well draw them from many.
_ABOUT_THE_PROGRAM = re.compile(r"AssertionError|NotImplementedError")
_OWN_DETAILS = re.compile(r"\bc\d{3,}\b|\bs\d+\b|/tmp/\S+|\d+")


class SameFailures:
    def __init__(self) -> None:
        # The baseline's, for as long as no program has fared otherwise.
        self.error: str | None = None
        self.count = 0
        self._is_cleared = False

    @property
    def room(self) -> float:
        """How many more candidates may be paid for before that is settled."""
        return MOST_IN_A_ROW - self.count if self.error else math.inf

    def forget(self) -> None:
        """Whoever resumes the run may have mended it."""
        self.count = 0

    def observe(self, candidate: Candidate) -> None:
        if self._is_cleared or not candidate.evaluated:
            return
        error = _error_of(candidate)
        if error and candidate.operator == "baseline":
            self.error = error
        elif (
            error and self.error and _OWN_DETAILS.sub("", error) == _OWN_DETAILS.sub("", self.error)
        ):
            self.count += candidate.by_agent
        else:
            self.error, self._is_cleared = None, True


def _error_of(candidate: Candidate) -> str | None:
    failure = candidate.trials[0].failure
    if not failure or failure.cause != "crash":
        return None
    said = (failure.output.strip() or failure.report.strip()).rpartition("\n")[2]
    return f"{failure.error}: {said:.400}" if said and not _ABOUT_THE_PROGRAM.search(said) else None
