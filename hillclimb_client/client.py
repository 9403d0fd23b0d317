"""The Python API."""

import binascii
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, cast

from hillclimb_client.protocol.base_client import BaseClient, result_of
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimb_client.protocol.replies import (
    ACTIVE_STATES,
    Applied,
    Best,
    Climbed,
    Comparison,
    Diff,
    Event,
    Front,
    Member,
    Started,
    Status,
    Steered,
    Verification,
)

Path = str | os.PathLike[str]
Settings = Mapping[str, Any]

# Even the shortest timeout leaves time to find that a run is at rest.
_LOOK_UP_S = 5.0


class Client(BaseClient):
    """Starts, follows and steers runs.

    Each call opens a connection of its own, so a client needs no closing, can be shared by threads
    and outlives any daemon. A refusal is raised as a `HillclimbError`. Wherever a run is asked for,
    its id, a unique prefix, its name or "latest" will do.
    """

    def __init__(
        self,
        project: Path | None = None,
        environment: Mapping[str, str] | None = None,
        *,
        autostart: bool = True,
    ) -> None:
        """Act like a command that is run in the folder `project`, with this `environment`.

        They default to this process's. With `autostart`, a personal daemon is started on demand.
        """
        super().__init__(os.environ if environment is None else environment, autostart)
        self._project = project

    def submit(
        self,
        problem: Path,
        settings: Settings | None = None,
        seeds: Sequence[Path] = (),
        *,
        name: str | None = None,
        queue: bool = False,
    ) -> Started:
        """Start a run and return at once. `settings` are nested or dotted, as `budget.total_s`."""
        return self._submit(problem, settings, seeds, name=name, queue=queue)

    def optimize(
        self,
        path: Path = ".",
        settings: Settings | None = None,
        seeds: Sequence[Path] = (),
        *,
        name: str | None = None,
        queue: bool = False,
        on_progress: Callable[[str], None] | None = None,
        **options: Any,
    ) -> Started:
        """Start a run on a Git repository. `options` are the keys of `optimize:`, such as `bench`.

        Return once the baseline has been checked. If that fails, raise `FailedPrecondition`.
        """
        stated = _with_options(settings, options)
        started = self._submit(path, stated, seeds, name=name, queue=queue, repository=True)
        status, told = cast(Status, started), None
        for update in self._updates(started["run_id"], True, with_status=True, after=0):
            status = update.get("status", status)
            if status["state"] != "queued" or status["reason_code"] == "run_limit":
                break
            if on_progress and status["reason_code"] == "checking" and status["reason"] != told:
                on_progress(told := status["reason"] or "")
        if status["state"] == "failed" and not status["searches"][0]["baseline"]:
            raise FailedPrecondition(status["reason"], reason_code=status["reason_code"])
        return cast(Started, {**status, "warnings": started["warnings"]})

    def climb(
        self,
        program: Callable[..., Any] | str,
        evaluate: Callable[[Any], Any],
        *,
        higher_is_better: bool = True,
        settings: Settings | None = None,
        description: str | None = None,
        progress: bool = True,
    ) -> Climbed:
        """Improve a function, or the text of a program, and return once the run has completed.

        `evaluate` gets each candidate's version of the function, or the path of its file, in
        another process. It returns a number, or a dict with a `score`. After an interrupt the run
        goes on: make the same call again, or use `result`.
        """
        from hillclimb_client.functions import problem, runs  # They need cloudpickle and Rich.

        made = problem.FunctionProblem.of(
            program, evaluate, higher_is_better, description, settings or {}
        )
        return self.result(runs.start_or_pick_up(self, made), progress=progress)

    def result(self, run: str = "latest", *, progress: bool = True) -> Climbed:
        """Follow a run to its end, and return what `climb` does.

        If it comes to rest without completing, raise `FailedPrecondition`.
        """
        from hillclimb_client.functions.runs import await_result

        return await_result(self, self._look_up(run), progress)

    def diff(self, run: str = "latest", a: str | None = None, b: str | None = None) -> Diff:
        """Compare the baseline with the best, a candidate with its parent, or two candidates."""
        found = self._call("diff", run=run, a=a, b=b)
        patch = os.fsdecode(binascii.a2b_base64(found["patch"]))
        return Diff(
            run_id=found["run_id"], a=found["a"], b=found["b"], diff=patch, files=found["paths"]
        )

    def apply(
        self,
        run: str = "latest",
        candidate: str | None = None,
        *,
        branch: str | None = None,
        here: bool = False,
        force: bool = False,
    ) -> Applied:
        """Commit a run's change on a new branch, or with `here` make it in the working tree.

        The result needs `force` unless its verdict is `gain`, and so does any other candidate that
        is not on the front. A conflict changes nothing.
        """
        from hillclimb_client.applying import (  # Few calls need its imports.
            apply,
            refuse_other_repository,
        )

        if branch and here:
            raise InvalidArgument("--branch and --here both say where the change goes. Keep one.")
        status = self.status(run)
        if run == "latest":
            refuse_other_repository(status, self.runs(), self._project_params()["project"])
        about = {"run": status["run_id"], "for_commit": True}
        change = self._call("diff", **about, a=candidate and "c000", b=candidate)
        branch = None if here else branch or f"hillclimb/{status['run_id']}"
        return apply(status, change, branch, force, self._environment)

    def status(self, run: str = "latest") -> Status:
        """Return a run's state, spending and best score."""
        return cast(Status, self._call("status", run=run))

    def runs(self, *, all_users: bool = False) -> list[Status]:
        """Return your runs, oldest first. An admin can ask for everyone's."""
        return list(self._call("list", all=all_users)["runs"])

    def best(self, run: str = "latest") -> Best | None:
        """Return the best solution so far, or None if nothing has been scored."""
        return self.status(run)["best"]

    def wait(self, run: str = "latest", timeout_s: float | None = None) -> Status:
        """Return the status once the run is neither queued nor running, or raise `TimeoutError`."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        return self._wait(self._look_up(run, deadline), deadline)

    def events(
        self, run: str = "latest", *, follow: bool = False, after: int = 0
    ) -> Iterator[Event]:
        """Yield the events whose `seq` is above `after`; with `follow`, until the run rests."""
        for update in self._updates(run, follow, with_status=False, after=after):
            yield from update.get("events", ())

    def stop(self, run: str = "latest", *, graceful: bool = False) -> Status:
        """Stop a run. With `graceful`, return at once and let the jobs in flight finish."""
        return cast(Status, self._call("stop", run=run, graceful=graceful)["runs"][0])

    def resume(
        self,
        run: str = "latest",
        budget: str | float | None = None,
        settings: Settings | None = None,
        *,
        queue: bool = False,
    ) -> Started:
        """Go on with a run that is at rest. `budget` is the time to go on for, from now."""
        changes = {"budget": budget, "settings": self._located(settings), "queue": queue}
        resumed = self._call("resume", run=run, environment=self._environment, **changes)
        return cast(Started, resumed)

    def set(self, run: str, settings: Settings) -> Started:
        """Change the budgets or the concurrency of a run in progress."""
        return cast(Started, self._call("set", run=run, settings=dict(settings)))

    def hint(self, run: str, text: str) -> Started:
        """Put a text into every later prompt. The status lists the `hints`, with their numbers."""
        return cast(Started, self._call("hint", run=run, text=text))

    def remove_hint(self, run: str, number: int) -> Started:
        """Take a hint out of later prompts."""
        return cast(Started, self._call("hint.remove", run=run, number=number))

    def focus(self, run: str, candidate: str | None) -> Started:
        """Build on this candidate and its descendants alone. None ends that."""
        return cast(Started, self._call("focus", run=run, candidate=candidate))

    def add(self, run: str, path: Path) -> Steered:
        """Score a file, a folder or a patch as a candidate.

        For a run at rest, return once it has been scored and the result has been chosen anew.
        """
        whole = os.path.abspath(os.path.join(self._project_params()["project"], path))
        return self._steer("add", run=run, path=whole)

    def reject(
        self, run: str, candidate: str, why: str | None = None, *, undo: bool = False
    ) -> Steered:
        """Take a candidate and its descendants out of the result, of parenthood and of lessons.

        Agents are told `why`. For a run at rest, return once the result has been chosen anew.
        """
        return self._steer("reject", run=run, candidate=candidate, why=why, undo=undo)

    def front(self, run: str = "latest") -> Front:
        """Return the candidates that no other beats on all objectives."""
        status = self.status(run)
        members, best = status["front"], status["best"]
        if best and not status["objectives"]:
            keys = Member.__annotations__.keys() - {"notes"}
            members = [cast(Member, {k: v for k, v in best.items() if k in keys} | {"notes": ""})]
        return Front(
            run_id=status["run_id"],
            metric=status["metric"],
            objectives=status["objectives"],
            candidates=members,
        )

    def verify(
        self,
        problem: Path,
        solution: Path | None = None,
        *,
        repeat: int | None = None,
        settings: Settings | None = None,
        holdout: bool = False,
        on_progress: Callable[[str], None] | None = None,
    ) -> Verification:
        """Score a solution, by default the baseline. If it fails, raise `FailedPrecondition`."""
        options = {"solution": solution, "repeat": repeat, "holdout": holdout}
        scoring = self._stream("verify", {**self._problem_params(problem, settings), **options})
        return cast(Verification, result_of(scoring, on_progress))

    def compare(
        self,
        a: Path,
        b: Path,
        *,
        problem: Path | None = None,
        pairs: int | None = None,
        budget: str | float | None = None,
        together: bool = False,
        cpus: int | None = None,
        settings: Settings | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> Comparison:
        """Measure two shell commands in pairs; or with `problem`, two of its solutions.

        If either fails, raise `FailedPrecondition`.
        """
        sides = {"a": a, "b": b, "problem": problem, "settings": dict(settings or {})}
        options = {"pairs": pairs, "budget": budget, "together": together, "cpus": cpus}
        comparing = self._stream("compare", {**self._project_params(), **sides, **options})
        return cast(Comparison, result_of(comparing, on_progress))

    def compare_revisions(
        self,
        a: str,
        b: str | None = None,
        *,
        pairs: int | None = None,
        budget: str | float | None = None,
        together: bool = False,
        cpus: int | None = None,
        settings: Settings | None = None,
        on_progress: Callable[[str], None] | None = None,
        **options: Any,
    ) -> Comparison:
        """Measure two revisions of the repository in pairs; without `b`, the working tree is B.

        `options` are `bench`, `setup`, `build`, `metric` and `maximize`.
        """
        sides = {"a": a, "b": b, "revisions": True, "settings": _with_options(settings, options)}
        limits = {"pairs": pairs, "budget": budget, "together": together, "cpus": cpus}
        comparing = self._stream("compare", {**self._project_params(), **sides, **limits})
        return cast(Comparison, result_of(comparing, on_progress))

    def exec(
        self,
        command: Sequence[Path],
        *,
        cpus: int = 1,
        gpus: int = 0,
        memory: str | int | None = None,
        stdin: int | IO[Any] | None = None,
        stdout: int | IO[Any] | None = None,
        stderr: int | IO[Any] | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> int:
        """Run a command on leased cores, in its fair turn, and return its exit code.

        As with `subprocess.call`, the code is negative for a signal, the streams default to this
        process's, and a command that cannot be started raises `OSError`.
        """
        from hillclimb_client.execution import execute, plan  # Few calls need its imports.

        spec = plan(command, self._project, self._environment)
        spec = spec._replace(cpus=cpus, gpus=gpus, memory=memory, autostart=bool(self._home))
        return execute(spec, (stdin, stdout, stderr), on_progress)

    def _submit(
        self, problem: Path, settings: Settings | None, seeds: Sequence[Path], **options: object
    ) -> Started:
        about = self._problem_params(problem, settings)
        listed = [seeds] if isinstance(seeds, str | os.PathLike) else list(seeds)
        return cast(Started, self._call("submit", **about, seeds=listed, **options, umask=_umask()))

    def _steer(self, method: str, **params: object) -> Steered:
        reply = dict(self._call(method, environment=self._environment, **params))
        if reply.pop("returns_to_rest"):
            reply.update(self._wait(cast(Status, reply), None))
        return cast(Steered, reply)

    def _look_up(self, run: str, deadline: float | None = None) -> Status:
        """Resolve a run before a long call. A newly started daemon may be slow to answer."""
        self._connect(start=True).close()
        if deadline is not None:
            deadline = max(deadline, time.monotonic() + _LOOK_UP_S)
        return cast(Status, result_of(self._retrying("status", lambda: {"run": run}, deadline)))

    def _wait(self, status: Status, deadline: float | None) -> Status:
        if status["state"] not in ACTIVE_STATES:
            return status
        waiting = self._retrying("wait", lambda: {"run": status["run_id"]}, deadline)
        return cast(Status, result_of(waiting))

    def _updates(self, run: str, follow: bool, with_status: bool, after: int) -> Iterator[Json]:
        params = {"run": self._look_up(run)["run_id"], "follow": follow, "status": with_status}
        stream = self._retrying("events", lambda: params | {"after": after})
        while True:
            try:
                update = next(stream)
            except StopIteration as end:
                yield {"status": end.value}
                return
            if "events" in update:
                after = update["events"][-1]["seq"]
            yield update

    def _project_params(self) -> Json:
        project = os.path.abspath(self._project or os.getcwd())
        return {"project": project, "environment": self._environment}

    def _problem_params(self, problem: Path, settings: Settings | None) -> Json:
        return {**self._project_params(), "problem": problem, "settings": self._located(settings)}

    def _located(self, settings: Settings | None) -> Json:
        """A caller's paths start from its folder, and those in a settings file from the project."""
        found, here = dict(settings or {}), self._project_params()["project"]
        for key in "strategy", "prompts":
            if isinstance(path := found.get(key), str | os.PathLike):
                is_path = key == "prompts" or os.fspath(path).endswith(".py")
                found[key] = os.path.join(here, os.path.expanduser(path)) if is_path else path
        return found


def _with_options(settings: Settings | None, options: Settings) -> Json:
    return {**(settings or {}), **{f"optimize.{key}": value for key, value in options.items()}}


def _umask() -> int:
    """`os.umask` can only read it by changing it, which would race with other threads."""
    with suppress(OSError, ValueError), open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"\nUmask:")[2].partition(b"\n")[0], 8)
    return 0o077
