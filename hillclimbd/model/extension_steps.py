"""Steps that run a user's own strategy or prompt templates, in a confined process."""

from typing import Any, ClassVar

from hillclimbd.model.base import Model
from hillclimbd.model.steps import InRun, Placed, Step

Data = dict[str, Any]


class InSearch(InRun, Placed):
    search: str
    # The process outlives the step, and so cannot be in the step's cgroup.
    starts_processes: ClassVar[bool] = False


class Chosen(Model):
    # The last change that the process has been told of. It is 0 after a restart.
    known: int
    # What `choose` returned, unchecked. None if it was not asked.
    choice: Data | None = None


class Choose(InSearch, Step[Chosen]):
    """Tell the strategy of changed candidates, if it knows all up to the change `after`."""

    after: int
    until: int
    candidates: list[Data]
    # None while more changes are to come.
    question: Data | None


class Render(InSearch, Step[list[str]]):
    templates: list[str]
    data: Data
