"""The app and the base screen of `watch` and `top`. A screen is redrawn when its data changes."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import ClassVar, cast

from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.widgets import Footer

from hillclimb_client.live.async_client import AsyncClient, Watcher
from hillclimb_client.live.widgets import Lines, plain
from hillclimb_client.protocol.errors import HillclimbError
from hillclimb_client.protocol.wording import escaped

# Drawing takes time from the cores that are being measured on.
_FRAME_S = 0.25
_CONFIRMATION_S, _WARNING_S = 3, 10


class LiveScreen(Screen[None]):
    def __init__(self) -> None:
        super().__init__()
        self.heading = Lines(id="heading")
        self._outage = Lines(id="outage")

    @property
    def daemon(self) -> AsyncClient:
        return cast(LiveApp, self.app).daemon

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def draw(self) -> None:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield self.heading
        yield self._outage
        yield from self.body()
        yield Footer()

    def on_mount(self) -> None:
        self.start(self._keep_drawing)

    def on_screen_resume(self) -> None:
        self.daemon.announce()

    def on_resize(self) -> None:
        self.daemon.announce()

    @work
    async def start(self, task: Callable[[], Awaitable[None]], vital: bool = False) -> None:
        """Run a task until the screen closes. A refusal is shown, or ends the app if `vital`."""
        try:
            await task()
        except HillclimbError as refusal:
            if vital:
                self.app.exit(refusal)
            self.tell(f"{refusal.code}: {refusal}", "error")

    def tell(self, text: str, severity: SeverityLevel = "information") -> None:
        timeout = _CONFIRMATION_S if severity == "information" else _WARNING_S
        self.notify(escaped(text), severity=severity, timeout=timeout, markup=False)

    async def _keep_drawing(self) -> None:
        daemon = self.daemon
        while True:
            drawn = daemon.revision
            if self.is_current:
                self._outage.show(plain(f"{daemon.outage} Reconnecting…" if daemon.outage else ""))
                self.draw()
                await asyncio.sleep(_FRAME_S)
            await daemon.until_changed(lambda: daemon.revision, drawn)


class LiveApp(App[HillclimbError]):
    CSS_PATH = Path(__file__).with_name("live.tcss")
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, first: LiveScreen, new_client: Callable[[], Watcher] = Watcher) -> None:
        # The terminal's own colours suit a light background too, and NO_COLOR removes them all.
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.animation_level = "none"
        self._first, self.daemon = first, AsyncClient(new_client)

    def get_default_screen(self) -> LiveScreen:
        return self._first

    def on_mount(self) -> None:
        # For the clocks on the screen. The daemon is not asked.
        self.set_interval(1, self.daemon.announce)


def run(first: LiveScreen) -> int | None:
    """Return the exit code."""
    app = LiveApp(first)
    if refusal := app.run():
        raise refusal
    return app.return_code
