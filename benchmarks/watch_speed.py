"""Does `hillclimb watch` stay quick on a large tree?

A real run of one candidate has its journal lengthened with copies of that candidate's events. A
real daemon then streams it to the view, which draws on a screen of 80 × 24 with no terminal.
"""

import argparse
import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.daemon_home import make_home
from benchmarks.journals import lengthen
from benchmarks.report import print_head, print_row
from hillclimb_client.full_client import FullClient
from hillclimb_client.live.app import LiveApp
from hillclimb_client.live.async_client import Watcher
from hillclimb_client.live.runs import RunsScreen

REPEATS = 30
# Each gives the number of a candidate's parent.
SHAPES: dict[str, Callable[[int], int]] = {
    "one chain": lambda number: number - 1,
    "one parent": lambda number: 0,
    "random parents": random.Random(0).randrange,
}
FILES = {
    "problem.yaml": "metric: points\nhigher_is_better: true\nbaseline: baseline.py\n",
    "description.md": "Make the points go up.\n",
    "verifier.sh": '#!/bin/sh\ncat "$HILLCLIMB_SOLUTION" >"$HILLCLIMB_RESULT"\n',
    "baseline.py": "0\n",
}


class TimedApp(LiveApp):
    def __init__(self, first: RunsScreen, new_client: Callable[[], Watcher]) -> None:
        super().__init__(first, new_client)
        self._displayed = asyncio.Event()

    def post_display_hook(self) -> None:
        self._displayed.set()

    async def time_to_show(self, text: str, cause: Callable[[], object]) -> float:
        began = time.perf_counter()
        cause()
        while not any(text in strip.text for strip in self.screen._compositor.render_strips()):
            self._displayed.clear()
            await self._displayed.wait()
        return time.perf_counter() - began


def make_run(folder: Path, client: FullClient, size: int, parent_of: Callable[[int], int]) -> None:
    (folder / "toy").mkdir()
    for name, text in FILES.items():
        (folder / "toy" / name).write_text(text)
    settings = {
        "agent_command": "echo 1 > solution.py",
        "budget.max_evaluations": 1,
        "paths.runtime_python": sys.executable,
    }
    run = client.wait(client.submit("toy", settings)["run_id"])["run_id"]
    client.stop_daemon()
    lengthen(folder / "home", run, range(2, size), parent_of)


async def measure(environment: dict[str, str], size: int) -> list[float]:
    app = TimedApp(RunsScreen(Watcher(environment).status()), lambda: Watcher(environment))
    best = f"★ c{size - 1:03d}"
    began = time.perf_counter()
    async with app.run_test(size=(80, 24)):
        await app.time_to_show("SEARCH", lambda: None)
        await app.time_to_show(best, lambda: app.simulate_key("enter"))
        opening = time.perf_counter() - began
        jumps, growths = [], []
        for turn in range(REPEATS):
            jumps.append(await app.time_to_show("◆ c000", lambda: app.simulate_key("home")))
            await app.time_to_show(best, lambda: app.simulate_key("b"))
            # The fold is told directly, so that the pause between frames is not counted.
            screen, began = app.screen, time.perf_counter()
            opened = {"event": "opened", "search": "s1", "operator": "improve", "parent": "c001"}
            opened |= {"candidate": f"c{size + turn}", "seq": screen.fold.seq}
            screen.fold.apply({"events": [opened]}, now=0)
            screen.draw()
            screen._compositor.render_strips()
            growths.append(time.perf_counter() - began)
    return [opening, statistics.median(jumps), statistics.median(growths)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=10_000)
    large = parser.parse_args().candidates

    print_head(
        "Tree", "Candidates", "Opening", "A jump of the cursor", "A frame with a new candidate"
    )
    for shape, size in [("one chain", 100), *((shape, large) for shape in SHAPES)]:
        with tempfile.TemporaryDirectory() as folder:
            home = make_home(Path(folder, "home"))
            environment = {"PATH": os.defpath, "HOME": folder, "HILLCLIMB_HOME": home}
            client = FullClient(folder, environment)
            try:
                make_run(Path(folder), client, size, SHAPES[shape])
                client.start_daemon()
                opening, jump, growth = asyncio.run(measure(environment, size))
            finally:
                client.stop_daemon()
        times = f"{opening:.1f} s", f"{jump * 1e3:.0f} ms", f"{growth * 1e3:.0f} ms"
        print_row(shape, f"{size:,}", *times)


if __name__ == "__main__":
    main()
