"""The steps that describe a run, or run a user's code for other ends than a score."""

from typing import Any

from hillclimbd.model.base import Model
from hillclimbd.model.calls import Call, Environment
from hillclimbd.model.events import SetUp
from hillclimbd.model.site_text import CarriedSite
from hillclimbd.model.steps import Placed

_LIMIT_S = 120.0


class Hook(Placed):
    site: CarriedSite

    @property
    def longest_s(self) -> float:
        return _LIMIT_S


class Said(Model):
    text: str


class Inspect(Call[SetUp]):
    """Return what the run is about to run on."""

    method = "inspect"
    site: CarriedSite


class DescribeInterface(Hook, Call[Said]):
    method = "describe_interface"


class CheckInterface(Hook, Call[Said]):
    """Return the ways in which the output of a first replicate breaks the interface."""

    method = "check_interface"
    search: str
    candidate: str


class Runtime(Model):
    python: str
    ready: bool


class FindRuntime(Call[Runtime]):
    method = "find_runtime"
    site: CarriedSite
    environment: Environment


class Picture(Model):
    # In base64. None if there is nothing to draw.
    png: str | None


class Draw(Hook, Call[Picture]):
    """Have `plot.py` draw a search's `best/`."""

    method = "draw"
    search: str
    environment: Environment


class Notify(Hook, Call[Said]):
    """Run the `on_finish` command. Return how it failed, or nothing."""

    method = "notify"
    status: dict[str, Any]
