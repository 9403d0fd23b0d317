"""Keeping the run folder's `journal.jsonl` copies and `best/` folders in step with the journal."""

from collections import defaultdict
from functools import partial

import anyio

from hillclimbd.engine.run import Run
from hillclimbd.engine.services import Services, with_retries
from hillclimbd.model.steps import Best, JournalPiece, Publish

# A burst of events becomes one step.
_PAUSE_S = 0.2


class Publisher:
    """Starts from the first event each time, which also mends whatever a crash left half done."""

    def __init__(self, services: Services, run: Run) -> None:
        self._services = services
        self._run = run
        self._seq = 0
        self._offsets: dict[str, int] = defaultdict(int)
        self._bests: dict[str, Best] = {}

    async def keep_up(self) -> None:
        while True:
            await self.catch_up()
            await anyio.sleep(_PAUSE_S)
            while self._seq == self._run.state.seq:
                await self._run.changed.wait()

    async def catch_up(self) -> None:
        """Events that come meanwhile are left for the next time."""
        until = self._run.state.seq
        while self._seq < until and (lines := self._run.journal.lines(self._seq)):
            texts: dict[str, str] = defaultdict(str)
            for line in lines:
                if line.search:
                    texts[line.search] += line.body + "\n"
            step = Publish(
                site=self._run.site,
                journals=[
                    JournalPiece(search=search, offset=self._offsets[search], text=text)
                    for search, text in texts.items()
                ],
                bests=[best for best in self._leaders() if best != self._bests.get(best.search)],
            )
            if step.journals or step.bests:
                await with_retries(partial(self._services.runners.call, self._run.uid, step))
            self._seq = lines[-1].seq
            self._bests |= {best.search: best for best in step.bests}
            for search, text in texts.items():
                self._offsets[search] += len(text.encode())

    def _leaders(self) -> list[Best]:
        results = (each.selected(self._run.site) for each in self._run.state.searches.values())
        return [
            Best(
                search=best.search,
                candidate=best.id,
                trial=trial.number,
                seed=trial.typical.seed,
                values=trial.values,
            )
            for best, trial, _ in filter(None, results)
            if best.written
        ]
