"""What `compare` asks of a runner, and what it reports. None of it is stored."""

from typing import Literal

from hillclimbd.model.base import Model
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.rpc_calls import Environment
from hillclimbd.model.steps import Placed, Step

MAX_PAIRS = 10_000

Method = Literal["back_to_back", "together", "exact"]


class TimeCommand(Placed, Step[Measurement]):
    """Run a shell command of the user's own, without a sandbox. Its score is its wall time."""

    command: str
    folder: str
    environment: Environment
    seed: int
    # Whether to sample its processes' CPU use, which slows them a little.
    sampled: bool


class Ratio(Model):
    """B over A, with a 95% interval that takes at least two pairs."""

    mean: float
    low: float | None
    high: float | None


class Side(Model):
    median: float
    scores: list[float]


class Comparison(Model):
    # How B compares with A.
    verdict: Literal["better", "worse", "unclear"]
    # None where A's scores include 0 or change their sign.
    ratio: Ratio | None
    pairs: int
    method: Method
    a: Side
    b: Side
    metric: str
    higher_is_better: bool
    warnings: list[str]
