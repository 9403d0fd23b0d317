"""What the measures need of a tool, and the scratch folder in which it runs."""

import itertools
import os
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks import processes
from benchmarks.peers.work import Work

PEERS_BIN = Path(__file__).parents[3] / ".tools/hillclimb/bin"
# Long enough that only the number of candidates ends a search.
BUDGET = "2h"
_PATIENCE_S = 300


class Failed(Exception):
    """A tool did not do the work, so there is nothing to measure."""


class Search(ABC):
    """Work that a tool has started, in a project folder of its own."""

    def __init__(self, work: Work, folder: Path, environment: dict[str, str]) -> None:
        self.work, self.folder = work, folder
        self.log = folder / "bench.log"
        self.environment = environment | {"BENCH_LOG": str(self.log)}
        self._output = folder / "output.log"
        folder.mkdir()
        self.log.touch()

    @abstractmethod
    def wait(self) -> None:
        """Return when the search has ended."""

    @abstractmethod
    def scored(self) -> int:
        """Return the number of candidates that have a score in the tool's own records."""

    def status(self) -> None:
        """Run the command that reports on the search."""
        raise NotImplementedError

    def check(self) -> None:
        if (scored := self.scored()) != self.work.candidates:
            raise self._failure(f"scored {scored} of {self.work.candidates} candidates")

    def logged(self) -> list[str]:
        return self.log.read_text().splitlines()

    def wait_for_log(self, lines: int = 1) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while len(self.logged()) < lines:
            if time.monotonic() > deadline:
                raise self._failure(f"logged fewer than {lines} lines in {_PATIENCE_S} s")
            time.sleep(0.05)

    def _spawn(self, *command: object) -> subprocess.Popen[bytes]:
        with self._output.open("a") as output:
            return subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def _await(self, process: subprocess.Popen[bytes]) -> None:
        if process.wait():
            raise self._failure(f"exited with {process.returncode}")

    def _failure(self, what: str) -> Failed:
        return Failed(f"{type(self).__name__} {what}:\n{self._output.read_text()[-2000:]}")


class Tool(ABC):
    name: str

    def __init__(self, home: Path, slots: int) -> None:
        """`slots` is the number of agents that may run at once, over all searches."""
        self.slots = slots
        self.environment = {"PATH": os.defpath, "HOME": str(home), "LANG": "C.UTF-8"}
        self._projects = (home / f"project{number}" for number in itertools.count())
        home.mkdir()

    @abstractmethod
    def start(self, work: Work) -> Search:
        """Start a search, and return without waiting for it."""

    def close(self) -> None:  # noqa: B027
        """Release what killing the tool's processes would not."""

    def complete(self, work: Work) -> Search:
        search = self.start(work)
        search.wait()
        search.check()
        return search


@contextmanager
def scratch(*kinds: type[Tool], slots: int = 8) -> Iterator[list[Tool]]:
    """Set tools up afresh, and leave none of their processes or files. These do not nest."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench")))
        stack.enter_context(processes.adopting())
        yield [stack.enter_context(closing(kind(folder / kind.name, slots))) for kind in kinds]
