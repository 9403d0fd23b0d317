"""The screen of one candidate: its scores and feedback, its diff and its transcript."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import TabbedContent, TabPane

from hillclimb_client.full_client import FullClient
from hillclimb_client.live.pager import Pager
from hillclimb_client.live.run_screen import RunScreen
from hillclimb_client.live.run_state import CandidateFold, RunFold
from hillclimb_client.live.steering import CANDIDATE_KEYS
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import NotFound
from hillclimb_client.protocol.wording import decoded
from hillclimb_client.views.candidates import details

# A tab is laid out anew for each change, so it holds no more characters than this.
_MOST = 50_000
_DIFF_STYLES = {"+": "$success", "-": "$error", "@": "$secondary"}


class CandidateScreen(RunScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,tab", "turn(1)", "next tab", key_display="→", priority=True),
        Binding("left,shift+tab", "turn(-1)", show=False, priority=True),
        *CANDIDATE_KEYS,
    ]

    def __init__(self, fold: RunFold, candidate: CandidateFold) -> None:
        super().__init__(fold)
        self._candidate = candidate
        self._pagers = [
            Pager("scores", _title_style),
            Pager("diff", _diff_style),
            Pager("transcript", _title_style, tail=True),
        ]
        self._texts = dict.fromkeys(self._pagers, "Nothing yet.")
        self._tabs = TabbedContent()

    def body(self) -> ComposeResult:
        with self._tabs:
            titles = "Scores and feedback", "Diff", "Transcript"
            for title, pager in zip(titles, self._pagers, strict=True):
                yield TabPane(title, pager, id=f"{pager.id}-tab")

    def on_mount(self) -> None:
        sources = self._scores, self._diff, self._transcript
        for pager, source in zip(self._pagers, sources, strict=True):
            self.start(partial(self._follow, pager, source))

    def on_tabbed_content_tab_activated(self, activated: TabbedContent.TabActivated) -> None:
        activated.pane.query_one(Pager).focus()

    def action_turn(self, step: int) -> None:
        tabs = [f"{pager.id}-tab" for pager in self._pagers]
        self._tabs.active = tabs[(tabs.index(self._tabs.active) + step) % len(tabs)]

    def action_focus_search(self) -> None:
        self.toggle_focus(self._candidate)

    def action_reject(self) -> None:
        self.toggle_rejection(self._candidate)

    def draw(self) -> None:
        self.draw_heading(self._candidate.search, self._candidate.id)
        for pager, text in self._texts.items():
            pager.show(text)

    async def _follow(self, pager: Pager, source: Callable[[FullClient], Iterator[str]]) -> None:
        """Read `source` to its end, and again after each event of the candidate and each resume."""

        def version() -> tuple[int, str]:
            return self._candidate.seq, self.fold.status["state"]

        while True:
            seen = version()
            async for text in self.daemon.follow(source):
                self._texts[pager] = text
            await self.daemon.until_changed(version, seen)

    def _address(self, candidate: str) -> tuple[str, str]:
        return self.fold.status["run_id"], f"{self._candidate.search}/{candidate}"

    def _scores(self, client: FullClient) -> Iterator[str]:
        shown = client.show(*self._address(self._candidate.id))
        folder = os.path.relpath(shown["path"], self.fold.status["project"])
        yield _start_of(details({**shown, "files": [], "path": folder}))

    def _diff(self, client: FullClient) -> Iterator[str]:
        try:
            patch = client.diff(*self._address(self._candidate.id))["diff"]
        except NotFound:
            patch = "It has no files."
        yield _start_of(decoded(patch) or "Its files are unchanged.")

    def _transcript(self, client: FullClient) -> Iterator[str]:
        return transcript(client.logs(*self._address(self._candidate.id), follow=True))


def _title_style(line: str) -> str:
    return "bold" if line.startswith("==> ") else ""


def _diff_style(line: str) -> str:
    return (
        "bold"
        if line.startswith(("diff ", "--- ", "+++ ", "==> "))
        else _DIFF_STYLES.get(line[:1], "")
    )


def _start_of(text: str) -> str:
    return text if len(text) <= _MOST else f"{text[:_MOST]}\n==> `hillclimb show` has the rest <=="


def transcript(pieces: Iterable[Json]) -> Iterator[str]:
    """Yield the end of all that has been printed, after each piece of `logs`."""
    text, name = "", None
    for piece in pieces:
        if piece["name"] != name:
            text += ("\n" if name else "") + f"==> {piece['name']} <==\n"
            name = piece["name"]
        text = (text + piece["text"])[-_MOST:]
        yield text if len(text) < _MOST else f"==> `hillclimb logs` shows the start <==\n{text}"
