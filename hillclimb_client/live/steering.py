"""The keys that steer a run, which every screen of `watch` has, and those for one candidate."""

import os
import re
from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from hillclimb_client.full_client import FullClient
from hillclimb_client.live.app import LiveScreen
from hillclimb_client.live.async_client import in_thread
from hillclimb_client.live.run_state import CandidateFold
from hillclimb_client.live.widgets import plain
from hillclimb_client.protocol.connection import Json
from hillclimb_client.views import runs, steering

# A question, and examples of its answer.
_MORE_TIME = "How much longer should it go on?", "90s, 10m or 1h30m"
_CONCURRENCY = "How many jobs should each search have in flight?", "a number, or auto"
_HINT = "What should every later prompt say?", "a hint; or -2 to remove hint 2"
_PATH = "What should be scored as a candidate?", "a file, a folder or a patch"
_WHY = "Reject {} and its descendants? Agents are told why.", "what they must not do"


# The footer has room for these only without the keys that are needed least.
CANDIDATE_KEYS: list[BindingType] = [
    Binding("f", "focus_search", "focus"),
    Binding("x", "reject", "reject"),
    Binding("S", "stop(False)", show=False),
    Binding("c", "concurrency", show=False),
    Binding("r", "resume", show=False),
]


class Question(ModalScreen[str]):
    """Its result is None if it is cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, run_id: str, text: str, examples: str) -> None:
        super().__init__()
        self._text, self._examples = f"Run {run_id}\n{text}", examples

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_subtitle = "enter confirms, esc cancels"
            yield Static(plain(self._text))
            yield Input(placeholder=self._examples, compact=True)

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        self.dismiss(submitted.value.strip())


class SteeringScreen(LiveScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "stop(True)", "stop"),
        Binding("S", "stop(False)", "stop now"),
        Binding("r", "resume", "resume"),
        Binding("c", "concurrency", "jobs"),
        Binding("h", "hint", "hint"),
        Binding("a", "add", "add"),
    ]

    @property
    def run(self) -> Json | None:
        """The status of the run that the keys act on."""
        raise NotImplementedError

    def action_stop(self, graceful: bool) -> None:
        self._steer(lambda client, run, _: client.stop(run, graceful=graceful))

    def action_resume(self) -> None:
        completed = self.run and self.run["state"] == "completed"
        self._steer(FullClient.resume, _MORE_TIME if completed else None)

    def action_concurrency(self) -> None:
        self._steer(lambda client, run, jobs: client.set(run, {"concurrency": jobs}), _CONCURRENCY)

    def action_hint(self) -> None:
        def hint(client: FullClient, run: str, text: str | None) -> Json:
            if number := re.fullmatch(r"-(\d{1,9})", text or ""):
                return client.remove_hint(run, int(number[1]))
            return client.hint(run, text or "")

        self._steer(hint, _HINT, steering.hints)

    def action_add(self) -> None:
        self._steer(
            lambda client, run, path: client.add(run, os.path.expanduser(path or "")),
            _PATH,
            lambda status: f"Added {status['candidate']}.",
        )

    def toggle_focus(self, candidate: CandidateFold) -> None:
        searches = self.run["searches"] if self.run else []
        has_it = any(
            (s["search"], s["focus"]) == (candidate.search, candidate.id) for s in searches
        )
        name = None if has_it else f"{candidate.search}/{candidate.id}"
        self._steer(lambda client, run, _: client.focus(run, name), view=steering.focus)

    def toggle_rejection(self, candidate: CandidateFold) -> None:
        name, undo = f"{candidate.search}/{candidate.id}", bool(candidate.rejected)
        self._steer(
            lambda client, run, why: client.reject(run, name, why or None, undo=undo),
            None if undo else (_WHY[0].format(name), _WHY[1]),
            lambda _: steering.rejected(name, undo),
            may_be_empty=True,
        )

    def _steer(
        self,
        call: Callable[[FullClient, str, str | None], Json],
        question: tuple[str, str] | None = None,
        view: Callable[[Json], str] = lambda status: runs.stopped({"runs": [status]}),
        may_be_empty: bool = False,
    ) -> None:
        if self.run is None:
            return
        run_id = self.run["run_id"]

        async def steer() -> None:
            answer = None
            if question:
                answer = await self.app.push_screen_wait(Question(run_id, *question))
                if answer is None or not (answer or may_be_empty):
                    return
            self.app.clear_notifications()
            new_client = self.daemon.new_client
            status = await in_thread(lambda: call(new_client(), run_id, answer))
            self.tell(view(status))
            for warning in status.get("warnings", ()):
                self.tell(warning, "warning")

        self.start(steer)
