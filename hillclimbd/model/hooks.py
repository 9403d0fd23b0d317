"""The steps that describe a run, or run a user's code for other ends than a score."""

from typing import Any

from hillclimbd.model.base import Model
from hillclimbd.model.calls import Call, Environment
from hillclimbd.model.context_json import ContextJson
from hillclimbd.model.events import SetUp
from hillclimbd.model.steps import Placed

_LIMIT_S = 120.0


class Hook(Placed):
    context: ContextJson

    @property
    def longest_s(self) -> float:
        return _LIMIT_S


class TextReply(Model):
    text: str


class Inspect(Call[SetUp]):
    """Return what the run is about to run on."""

    method = "inspect"
    context: ContextJson


class DescribeInterface(Hook, Call[TextReply]):
    method = "describe_interface"


class CheckInterface(Hook, Call[TextReply]):
    """Return the ways in which the output of a first replicate breaks the interface."""

    method = "check_interface"
    search: str
    candidate: str


class Runtime(Model):
    python: str
    ready: bool


class FindRuntime(Call[Runtime]):
    method = "find_runtime"
    context: ContextJson
    environment: Environment


class Picture(Model):
    # In base64. None if there is nothing to draw.
    png: str | None


class DrawPlot(Hook, Call[Picture]):
    """Have `plot.py` draw a search's `best/`."""

    method = "draw"
    search: str
    environment: Environment


class Notify(Hook, Call[TextReply]):
    """Run the `on_finish` command. Return how it failed, or nothing."""

    method = "notify"
    status: dict[str, Any]
