"""What `compare` asks of a runner, and its limits. None of it is stored."""

from typing import Literal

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
