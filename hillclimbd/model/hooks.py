"""The steps that describe a run's platform, or run a user's code other than the verifier."""

from typing import Any, ClassVar

from hillclimbd.model.base import Model
from hillclimbd.model.events import SetUp
from hillclimbd.model.rpc_calls import Environment
from hillclimbd.model.steps import CandidateRef, InRun, Placed, Step


class Hook(InRun, Placed):
    longest_s: ClassVar[float] = 120.0


class Inspect(InRun, Step[SetUp]):
    """Return the machine, the release and the runtime's packages."""


class DescribeInterface(Hook, Step[str]):
    """Return `interface.py` in words, for prompts."""


class CheckInterface(Hook, CandidateRef, Step[str]):
    """Return the ways in which the output of a first replicate breaks the interface."""


class FindRuntime(InRun, Step[tuple[str, bool]]):
    """Return the runtime's interpreter, and whether it is built."""

    environment: Environment


class Picture(Model):
    # In base64. None if there is nothing to draw.
    png: str | None


class DrawPlot(Hook, Step[Picture]):
    """Have `plot.py` draw a search's `best/`."""

    search: str
    environment: Environment


class Notify(Hook, Step[str]):
    """Run the `on_finish` command. Return how it failed, or nothing."""

    status: dict[str, Any]
