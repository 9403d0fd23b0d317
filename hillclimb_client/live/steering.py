"""The keys that stop, resume and change a run. Every screen of `watch` has them."""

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
from hillclimb_client.live.widgets import plain
from hillclimb_client.protocol.connection import Json
from hillclimb_client.views import runs

# A question, and examples of its answer.
_MORE_TIME = "How much longer should it go on?", "90s, 10m or 1h30m"
_CONCURRENCY = "How many jobs should each search have in flight?", "a number, or auto"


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
        Binding("c", "concurrency", "concurrency"),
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

    def _steer(
        self,
        call: Callable[[FullClient, str, str | None], Json],
        question: tuple[str, str] | None = None,
    ) -> None:
        if self.run is None:
            return
        run_id = self.run["run_id"]

        async def steer() -> None:
            answer = None
            if question:
                answer = await self.app.push_screen_wait(Question(run_id, *question))
                if not answer:
                    return
            self.app.clear_notifications()
            new_client = self.daemon.new_client
            status = await in_thread(lambda: call(new_client(), run_id, answer))
            self.tell(runs.stopped({"runs": [status]}))
            for warning in status.get("warnings", ()):
                self.tell(warning, "warning")

        self.start(steer)
