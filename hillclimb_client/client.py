"""The daemon's methods as Python calls. The commands are built on this."""

import binascii
import os
import select
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hillclimb_client.connection import Connection, Dropped, Json, NoDaemon
from hillclimb_client.errors import FailedPrecondition
from hillclimb_client.locations import find_daemon

# For a daemon that is not ours to start to come back after a crash.
_RETURN_S = 10.0
_RETRY_PAUSE_S = 0.2


class Client:
    """Each call opens a connection of its own, so a client outlives any daemon."""

    def __init__(
        self,
        project: str | None = None,
        environment: Mapping[str, str] | None = None,
        autostart: bool = True,
    ) -> None:
        """`environment` decides which daemon is used, and is what runs get."""
        self._project = project
        self._environment = dict(os.environ if environment is None else environment)
        self._socket, home = find_daemon(self._environment)
        self._home = home if autostart else None

    def submit(
        self,
        problem: str,
        settings: Mapping[str, Any] | None = None,
        seeds: Sequence[str] = (),
        name: str | None = None,
        queue: bool = False,
    ) -> Json:
        """`settings` has dotted keys, such as `budget.total_s`."""
        about = self._about(problem, settings)
        return self._call(
            "submit", **about, seeds=list(seeds), name=name, queue=queue, umask=_umask()
        )

    def dry_run(
        self, problem: str, settings: Mapping[str, Any] | None = None, seeds: Sequence[str] = ()
    ) -> Json:
        """Check a submission and return its resolved settings. Nothing is started."""
        return self._call("dry_run", **self._about(problem, settings), seeds=list(seeds))

    def resume(
        self,
        run: str = "latest",
        budget: str | float | None = None,
        settings: Mapping[str, Any] | None = None,
        queue: bool = False,
    ) -> Json:
        """`budget` is the time to go on for, from now."""
        return self._call(
            "resume",
            run=run,
            budget=budget,
            settings=dict(settings or {}),
            environment=self._environment,
            queue=queue,
        )

    def set(self, run: str, settings: Mapping[str, Any]) -> Json:
        return self._call("set", run=run, settings=dict(settings))

    def verify(
        self,
        problem: str,
        solution: str | None = None,
        repeat: int | None = None,
        settings: Mapping[str, Any] | None = None,
        holdout: bool = False,
        on_progress: Callable[[str], None] | None = None,
    ) -> Json:
        params = self._about(problem, settings) | {
            "solution": solution,
            "repeat": repeat,
            "holdout": holdout,
        }
        return _result(self._stream("verify", params), on_progress)

    def stop(self, run: str = "latest", graceful: bool = False, every: bool = False) -> list[Json]:
        return list(self._call("stop", run=run, graceful=graceful, all=every)["runs"])

    def status(self, run: str = "latest") -> Json:
        return self._call("status", run=run)

    def runs(self, everyones: bool = False) -> list[Json]:
        return list(self._call("list", all=everyones)["runs"])

    def run_updates(self) -> Iterator[list[Json]]:
        """Yield what `runs` returns, at once and again after each change."""
        return (item["runs"] for item in self._lasting("list", lambda: {"follow": True}))

    def remove(self, run: str, best: bool = False) -> Json:
        return self._call("rm", run=run, best=best)

    def show(self, run: str, candidate: str) -> Json:
        return self._call("show", run=run, candidate=candidate)

    def setup(self, run: str = "latest") -> Json:
        """Return the problem, the settings, the platform and the packages of a run."""
        return self._call("setup", run=run)

    def plot(
        self, run: str = "latest", on_progress: Callable[[str], None] | None = None
    ) -> bytes | None:
        """Return the PNG that the problem's `plot.py` draws of the best solution, if it can."""
        params = {"run": run, "environment": self._environment}
        png = _result(self._stream("plot", params), on_progress)["png"]
        return binascii.a2b_base64(png) if png else None

    def problems(self) -> list[Json]:
        return list(self._call("problem.list", **self._whereabouts())["problems"])

    def problem_files(self, name: str, new: bool = False) -> Json:
        return self._call("problem.files", **self._whereabouts(), name=name, new=new)

    def suite(self, file: str) -> Json:
        return self._call("suite", **self._whereabouts(), file=file)

    def logs(self, run: str, candidate: str, follow: bool = False) -> Iterator[Json]:
        return self._stream("logs", {"run": run, "candidate": candidate, "follow": follow})

    def try_solution(self) -> Json:
        """For an agent inside an attempt: score the work so far."""
        if not (token := self._environment.get("HILLCLIMB_ATTEMPT")):
            raise FailedPrecondition(
                "`hillclimb try` is for an agent inside an attempt. Use `hillclimb verify PROBLEM"
                " --solution FILE` instead."
            )
        return self._call("try", token=token)

    def doctor(self) -> Json:
        return self._call("doctor", **self._whereabouts())

    def ps(self) -> Json:
        return self._call("ps")

    def ledger_updates(self) -> Iterator[Json]:
        """Yield what `ps` returns, at once and again after each change."""
        return self._lasting("ps", lambda: {"follow": True})

    def metrics(self) -> Json:
        return self._call("metrics")

    def wait(self, run: str = "latest", timeout_s: float | None = None) -> Json:
        """Return the run's status once it is at rest, or raise `TimeoutError`."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        status = self.status(run)
        if status["state"] not in ("queued", "running"):
            return status
        return _result(self._lasting("wait", lambda: {"run": status["run_id"]}, deadline))

    def events(self, run: str = "latest", follow: bool = False) -> Iterator[Json]:
        for update in self.updates(run, follow, with_status=False):
            yield from update.get("events", ())

    def updates(
        self, run: str = "latest", follow: bool = True, with_status: bool = True, after: int = 0
    ) -> Iterator[Json]:
        """Yield `{"events": [...]}` and `{"status": {...}}` as they come, and the status last."""
        params = {"run": self.status(run)["run_id"], "follow": follow, "status": with_status}
        stream = self._lasting("events", lambda: params | {"after": after})
        while True:
            try:
                update = next(stream)
            except StopIteration as end:
                yield {"status": end.value}
                return
            if "events" in update:
                after = update["events"][-1]["seq"]
            yield update

    def start_daemon(self) -> Json:
        return self._call("daemon.status")

    def daemon_status(self) -> Json:
        return _result(self._stream("daemon.status", {}, start=False))

    def reload_daemon(self) -> Json:
        return _result(self._stream("daemon.reload", {}, start=False))

    def stop_daemon(self, drain: bool = False) -> Json:
        """Return once the daemon has exited. This works across protocol versions."""
        with (
            Connection(self._socket) as connection,
            open(os.pidfd_open(connection.greeting["pid"]), "rb") as exited,
        ):
            _result(connection.stream("daemon.stop", {"drain": drain}, None))
            select.select([exited], [], [])
        return connection.greeting

    def _whereabouts(self) -> Json:
        project = os.path.abspath(self._project or os.getcwd())
        return {"project": project, "environment": self._environment}

    def _about(self, problem: str, settings: Mapping[str, Any] | None) -> Json:
        return self._whereabouts() | {"problem": problem, "settings": dict(settings or {})}

    def _call(self, method: str, **params: object) -> Json:
        return _result(self._stream(method, params))

    def _stream(
        self, method: str, params: Json, deadline: float | None = None, start: bool = True
    ) -> Generator[Any, None, Json]:
        with self._connect(start) as connection:
            connection.require_same_protocol()
            return (yield from connection.stream(method, params, deadline))

    def _lasting(
        self, method: str, params: Callable[[], Json], deadline: float | None = None
    ) -> Generator[Any, None, Json]:
        """Make a call that only reads, and make it again if the daemon crashes meanwhile."""
        give_up_at: float | None = None
        while True:
            began = time.monotonic()
            try:
                return (yield from self._stream(method, params(), deadline))
            except (Dropped, NoDaemon):
                now = time.monotonic()
                if give_up_at is None or now - began > _RETURN_S:
                    give_up_at = now + _RETURN_S
                if now > give_up_at:
                    raise
            time.sleep(_RETRY_PAUSE_S)

    def _connect(self, start: bool) -> Connection:
        try:
            return Connection(self._socket)
        except (NoDaemon, Dropped):
            if not (start and self._home):
                raise
        from hillclimb_client.autostart import connect_or_start  # Few calls need its imports.

        return connect_or_start(self._home, self._environment)


def _result(
    stream: Generator[Any, None, Json], on_item: Callable[[Any], None] | None = None
) -> Json:
    while True:
        try:
            item = next(stream)
        except StopIteration as end:
            result: Json = end.value
            return result
        if on_item:
            on_item(item)


def _umask() -> int:
    """`os.umask` can only tell it by changing it, under the feet of other threads."""
    with suppress(OSError, ValueError), open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"\nUmask:")[2].partition(b"\n")[0], 8)
    return 0o077
