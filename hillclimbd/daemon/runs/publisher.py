"""Keeping the run folder's `journal.jsonl` copies and result folders in step with the journal."""

from collections import defaultdict
from typing import Literal

import anyio

from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search.summary import summarise
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.steps import JournalPiece, Publish, ResultFolder, RunFiles

# A burst of events becomes one step.
_PAUSE_S = 0.2


class Publisher:
    """Updates a run's folder. It starts at the first event, which repairs what a crash left."""

    def __init__(self, sender: StepSender, run: Run) -> None:
        self._sender = sender
        self._run = run
        self._seq = 0
        self._offsets: dict[str, int] = defaultdict(int)
        self._results: dict[tuple[str, str], ResultFolder] = {}

    async def run_forever(self) -> None:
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
                context=self._run.context,
                journals=[
                    JournalPiece(search=search, offset=self._offsets[search], text=text)
                    for search, text in texts.items()
                ],
                results=self._changed_results(),
            )
            if step.journals or step.results:
                await self._sender.send_with_retries(step)
            self._seq = lines[-1].seq
            self._results |= {(each.search, each.name): each for each in step.results}
            for search, text in texts.items():
                self._offsets[search] += len(text.encode())

    def _changed_results(self) -> list[ResultFolder]:
        folders = []
        for search in self._run.state.searches.values():
            result = search.selected(self._run.context)
            runs: dict[Literal["best", "record"], ReplicateEnded | None] = {
                "best": result.run if result else None,
                "record": search.record_beyond(result),
            }
            summary = summarise(self._run.state, search, result) if result else None
            folders += [
                ResultFolder(
                    search=search.name,
                    name=name,
                    holds=_files_of(run, search.tree),
                    summary=summary if run else None,
                )
                for name, run in runs.items()
            ]
        return [each for each in folders if each != self._results.get((each.search, each.name))]


def _files_of(run: ReplicateEnded | None, tree: Tree) -> RunFiles | None:
    if not run:
        return None
    values = tree.candidates[run.candidate].trials[run.trial].values
    return RunFiles(
        candidate=run.candidate, trial=run.trial, split=run.split, seed=run.seed, values=values
    )
