"""Headless Chromium, driven through its DevTools pipe."""

import itertools
import json
import os
import select
import shutil
import subprocess
from dataclasses import dataclass, field

import psutil
from harness import PATIENCE_S, await_exit

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # A request is seen, and then fails before it leaves the browser.
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
_COMPLAINTS = "Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"


@dataclass
class Visit:
    console: list[str] = field(default_factory=list)
    # All but the page itself and `data:` addresses.
    requests: list[str] = field(default_factory=list)


class Browser:
    def __init__(self, folder):
        flags = [*_FLAGS, f"--user-data-dir={folder}", *["--no-sandbox"] * (os.geteuid() == 0)]
        self._process = subprocess.Popen(
            # Chromium reads descriptor 3 and writes descriptor 4.
            ["/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", CHROMIUM, *flags],
            env={"PATH": os.environ["PATH"], "HOME": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._numbers = itertools.count(1)
        self._unread = bytearray()
        self._events = []
        self._session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in "Log", "Network", "Page", "Runtime":
            self.call(f"{domain}.enable")

    def visit(self, path, width=1200, scheme="light"):
        """Load a file, and return what the page logged and asked for by its first paint."""
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[preference])
        self._events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not any(event["method"] == "Page.loadEventFired" for event in self._events):
            self._events.append(self._receive())
        # Styles ask for their images and fonts only as they are drawn.
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        visit = Visit()
        for event in self._events:
            if event["method"] in _COMPLAINTS:
                visit.console.append(json.dumps(event["params"]))
            elif event["method"] == "Network.requestWillBeSent":
                url = event["params"]["request"]["url"]
                if url != path.as_uri() and not url.startswith("data:"):
                    visit.requests.append(url)
        return visit

    def evaluate(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        reply = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="it.textContent"):
        """Return the expression's value for each element, `it`, that matches."""
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"Array.from({found}, it => {expression})")

    def call(self, method, **params):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != number:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def close(self):
        """Chromium exits when its pipe is closed."""
        below = psutil.Process(self._process.pid).children(recursive=True)
        self._process.communicate(timeout=PATIENCE_S)
        await_exit(*(process.pid for process in below))

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE_S)[0], "Chromium hangs"
            piece = self._process.stdout.read(1 << 20)
            assert piece, "Chromium has exited"
            self._unread += piece
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
