"""A full-screen view under Textual's pilot, read as a person would read it."""

import asyncio
import fcntl
import os
import pty
import re
import select
import struct
import termios
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from unittest.mock import patch

from harness import PATIENCE_S

from hillclimb_client.live import app, async_client


class Viewer(app.LiveApp):
    def __init__(self, first, new_client):
        super().__init__(first, new_client)
        self._displayed = asyncio.Event()

    def post_display_hook(self):
        self._displayed.set()

    @property
    def strips(self):
        return self.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips)

    @property
    def cursor(self):
        """The text that is shown in reverse."""
        segments = (segment for strip in self.strips for segment in strip)
        return "".join(each.text for each in segments if each.style and each.style.reverse)

    async def until(self, condition):
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                while not condition():
                    self._displayed.clear()
                    await self._displayed.wait()
        assert condition(), self.text

    async def shows(self, *patterns):
        def all_found():
            text = self.text
            return all(re.search(pattern, text, re.MULTILINE) for pattern in patterns)

        await self.until(all_found)

    async def notifies(self, *patterns):
        """The notification is then removed, so that it covers nothing."""
        await self.shows(*patterns)
        self.clear_notifications()


@asynccontextmanager
async def viewing(new_client, first_screen, size=(80, 24)):
    viewer = Viewer(first_screen, new_client)
    with patch.object(app, "_FRAME_S", 0.02), patch.object(async_client, "_RETRY_PAUSE_S", 0.1):
        async with viewer.run_test(size=size, notifications=True) as pilot:
            viewer.press, viewer.click = pilot.press, pilot.click
            viewer.resize = pilot.resize_terminal
            yield viewer
    for thread in threading.enumerate():
        if thread.name == async_client.THREAD_NAME:
            await asyncio.to_thread(thread.join, PATIENCE_S)
            assert not thread.is_alive(), "a stream has outlived its screen"


class Terminal:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self.output = b""

    def shows(self, text):
        while text.encode() not in self.output:
            assert select.select([self._descriptor], [], [], PATIENCE_S)[0], self.output
            self.output += os.read(self._descriptor, 1 << 16)

    def press(self, keys):
        os.write(self._descriptor, keys.encode())


@contextmanager
def on_terminal(lab, *arguments, environment=()):
    """Run a command on a terminal of 80 × 24, and quit it with `q`."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = {"TERM": "xterm-256color", **dict(environment)}
    with lab.start(*arguments, environment=environment, **streams) as process:
        os.close(theirs)
        try:
            yield (terminal := Terminal(ours))
            terminal.press("q")
            terminal.shows("\x1b[?1049l")  # The screen is given back.
            assert process.wait(PATIENCE_S) == 0
        finally:
            process.kill()
            os.close(ours)
