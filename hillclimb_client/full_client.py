"""The client with the rest of the daemon's methods, which the commands need. It is not public."""

import binascii
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hillclimb_client.client import Client
from hillclimb_client.protocol.base_client import result_of, stop_daemon
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.replies import Status


class FullClient(Client):
    def status_after(self, run: str, timeout_s: float | None) -> Status:
        """Like `wait`, but a run that outlasts the time has its status returned too."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        status = self._look_up(run, deadline)
        try:
            return self._wait(status, deadline)
        except TimeoutError:
            return self._look_up(status["run_id"], deadline)

    def updates(
        self, run: str = "latest", follow: bool = True, with_status: bool = True, after: int = 0
    ) -> Iterator[Json]:
        """Yield `{"events": [...]}` and `{"status": {...}}` as they come, and the status last."""
        return self._updates(run, follow, with_status, after)

    def stop_all(self, graceful: bool) -> list[Json]:
        return list(self._call("stop", graceful=graceful, all=True)["runs"])

    def dry_run(
        self,
        problem: str,
        settings: Mapping[str, Any] | None = None,
        seeds: Sequence[str] = (),
        repository: bool = False,
        on_progress: Callable[[str], None] | None = None,
        needs_agents: bool = False,
    ) -> Json:
        """Check a submission and return its resolved settings. Nothing is started."""
        about = {
            **self._problem_params(problem, settings),
            "seeds": list(seeds),
            "repository": repository,
            "needs_agents": needs_agents,
        }
        return result_of(self._stream("dry_run", about), on_progress)

    def submit_to_study(
        self, problem: str, settings: Json, seeds: Sequence[str], place: Json
    ) -> Json:
        return self._submit(problem, settings, seeds, queue=True, study=place)

    def templates(self) -> dict[str, str]:
        return dict(self._call("prompt.files")["files"])

    def run_updates(self) -> Iterator[list[Json]]:
        """Yield what `runs` returns, at once and again after each change."""
        return (item["runs"] for item in self._retrying("list", lambda: {"follow": True}))

    def remove(self, run: str, best: bool = False) -> Json:
        return self._call("rm", run=run, best=best)

    def summit(self, runs: Sequence[str], like: str) -> Json:
        return self._call("summit", runs=list(runs), like=like)

    def show(self, run: str, candidate: str) -> Json:
        return self._call("show", run=run, candidate=candidate)

    def export(self, run: str, candidate: str) -> Json:
        """Return what `show` does, and a `folder` with its files as `best/` would hold them."""
        return self._call("export", run=run, candidate=candidate)

    def setup(self, run: str = "latest") -> Json:
        """Return the problem, the settings, the platform and the packages of a run."""
        return self._call("setup", run=run)

    def plot(
        self, run: str = "latest", on_progress: Callable[[str], None] | None = None
    ) -> bytes | None:
        """Return the PNG that the problem's `plot.py` draws of the best solution, if it can."""
        params = {"run": run, "environment": self._environment}
        png = result_of(self._stream("plot", params), on_progress)["png"]
        return binascii.a2b_base64(png) if png else None

    def problems(self) -> list[Json]:
        return list(self._call("problem.list", **self._project_params())["problems"])

    def choices(self) -> Json:
        return self._call("choices")

    def problem_files(self, name: str, new: bool = False) -> Json:
        return self._call("problem.files", **self._project_params(), name=name, new=new)

    def suite(self, file: str) -> Json:
        return self._call("suite", **self._project_params(), file=file)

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
        return self._call("doctor", **self._project_params())

    def ps(self) -> Json:
        return self._call("ps")

    def ledger_updates(self) -> Iterator[Json]:
        """Yield what `ps` returns, at once and again after each change."""
        return self._retrying("ps", lambda: {"follow": True})

    def metrics(self) -> Json:
        return self._call("metrics")

    def start_daemon(self) -> Json:
        return self._call("daemon.status")

    def daemon_status(self) -> Json:
        return result_of(self._stream("daemon.status", {}, start=False))

    def reload_daemon(self) -> Json:
        return result_of(self._stream("daemon.reload", {}, start=False))

    def stop_daemon(
        self, drain: bool = False, on_asked: Callable[[Json], None] | None = None
    ) -> Json:
        return stop_daemon(self._socket, drain, on_asked)
