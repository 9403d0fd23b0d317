"""What a runner and a supervisor tell each other, as one line of JSON each way."""

from typing import Literal, TypedDict


class Rules(TypedDict):
    hidden: list[str]
    # Names can be seen below these, also where the contents are hidden.
    listable: list[str]
    readable: list[str]
    writable: list[str]
    offline: bool


class Launch(TypedDict):
    argv: list[str]
    folder: str
    environment: dict[str, str]
    stdin: str
    cpus: list[int] | None
    # None runs the program without a sandbox.
    rules: Rules | None
    time_limit_s: float
    stall_limit_s: float | None
    log: str
    log_cap: int
    secrets: list[str]


Ending = Literal["exit", "timeout", "stall", "cancel"]


class Report(TypedDict):
    ending: Ending
    # Negative for a signal.
    exit_code: int
    started_at: float
    ended_at: float
    wall_s: float
    cpu_s: float
    cpu_demand: float
    peak_memory_bytes: int
    tail: str


# Single bytes that the runner may send while the program runs. The first two stop and restart the
# clock behind its limits; the third says that it has printed something elsewhere than to the log.
HOLD, RELEASE, HEARD = b"+", b"-", b"."
