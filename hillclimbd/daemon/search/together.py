"""When two programs may run at once on one core, to be compared by their CPU times.

Both then meet the same speed of that core, which makes a pair several times sharper. CPU time does
not see waiting, so plain pairs by the wall clock have to bear it out.
"""

from collections.abc import Iterable, Sequence

from hillclimb_client.protocol.objective import Objective
from hillclimbd.daemon.search.pairs import Evidence, Pair
from hillclimbd.model.outcomes import Measurement

TIME = Objective(higher_is_better=False)
CHECKING_PAIRS = 3

_LEAST_BUSY, _LARGEST_BUSY_GAP = 0.9, 0.02


def busy_share(runs: Iterable[Measurement]) -> float:
    """Noise only ever adds to a wall time, so the busiest of a program's runs is the truest."""

    def of(run: Measurement) -> float:
        # Under load, a process that is ready to run counts as busy.
        ready = run.cpu_demand if "disturbed" in run.flags else 0.0
        return min(max(run.cpu_s / run.wall_s, ready), 1.0)

    return max(map(of, runs), default=0.0)


def wait_alike(a_busy: float, b_busy: float) -> bool:
    return min(a_busy, b_busy) >= _LEAST_BUSY and abs(a_busy - b_busy) <= _LARGEST_BUSY_GAP


def contradict(plain: Sequence[Pair], together: Sequence[Pair]) -> bool:
    wall, cpu = (Evidence(each, TIME).estimate().ratio for each in (plain, together))
    return bool(wall and cpu and (wall.high < cpu.low or wall.low > cpu.high))
