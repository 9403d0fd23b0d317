"""Long journals, without the hours that it would take to run them."""

from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from hillclimbd.daemon.store.journal import Journal


def lengthen(
    state: Path, run_id: str, numbers: Iterable[int], parent_of: Callable[[int], int]
) -> None:
    """Add a copy of the events of `c001` for each number. No daemon may be using `state`."""
    with closing(Journal(next(state.rglob(f"{run_id}.db")))) as journal:
        last, models = list(journal.replay())[-1], journal.events_of("s1", "c001")
        events = []
        for number in numbers:
            own = {"candidate": f"c{number:03d}", "parent": f"c{parent_of(number):03d}"}
            own |= {"operator": "improve", "digest": str(number), "score": float(number)}
            for model in models:
                known = {key: own[key] for key in own.keys() & type(model).model_fields}
                events.append(model.model_copy(update=known))
        journal.append(events, last.seq, last.elapsed_s)
