"""Runtime venvs, built by uv once for each set of requirements."""

import fcntl
import hashlib
import os
import re
import secrets
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import anyio
import uv

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.locations import xdg_folder
from hillclimbd.model.problem import Problem
from hillclimbd.model.steps import BuildRuntime
from hillclimbd.model.text_encoding import decode
from hillclimbd.rpc.link import Emit
from hillclimbd.runner.environment.variables import for_installers, secrets_in
from hillclimbd.runner.sandbox import folders, output
from hillclimbd.runner.sandbox.messages import Launch
from hillclimbd.runner.sandbox.spawner import Spawner, describe_failure
from hillclimbd.runner.workspace.run_folder import Workspace

_BUILD = re.compile(r"[0-9a-f]{16}\.[0-9a-f]{8}")
_UNUSED_S = 30 * 86400
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[ =]*(.+)")
_LOCAL_PACKAGE = re.compile(r"(?:(?:-e|--editable)[ =]*)?([./][^[;]*).*")

# Solutions cannot write bytecode into the venv, so without it every replicate would compile.
_SCRIPT = """exec 2>&1; set -e; uv=$1 python=$2 venv=$3; shift 3
"$uv" venv --quiet --no-project --python "$python" "$venv"
[ $# = 0 ] || "$uv" pip install --no-editable --compile-bytecode --python "$venv/bin/python" "$@"
"""


def interpreter_for(
    problem: Problem, workspace: Workspace, project: str, environment: Mapping[str, str]
) -> str:
    """Return where the interpreter of this problem's runtime is, or will be."""
    wanted = _wanted(problem, workspace)
    identity = "\n".join([os.path.realpath(sys.executable), sys.version, *wanted])
    usual = xdg_folder("XDG_CACHE_HOME", ".cache", environment)
    cache = environment.get("HILLCLIMB_CACHE_DIR") or usual
    name = hashlib.sha256(identity.encode()).hexdigest()[:16]
    return os.path.normpath(os.path.join(project, cache, "runtimes", name, "bin", "python"))


def _wanted(problem: Problem, workspace: Workspace) -> list[str]:
    folder, name = workspace.problem, problem.requirements
    return sorted([*problem.packages, *(_contents(folder / name, folder, set()) if name else ())])


def _contents(requirements: Path, folder: Path, seen: set[Path]) -> Iterator[str]:
    """Yield what a requirements file asks for, with what is in the files that it names."""
    seen.add(requirements.resolve())
    for line in decode(requirements.read_bytes()).splitlines():
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            yield line
        if included := _INCLUDE.fullmatch(line):
            path = requirements.parent / included[1]
            if path.is_file() and path.resolve() not in seen:
                yield from _contents(path, folder, seen)
        elif local := _LOCAL_PACKAGE.fullmatch(line):
            package = folder / local[1].strip()
            for path in filter(Path.is_file, [package, *package.rglob("*")]):
                with path.open("rb") as file:
                    yield f"{path.name} {hashlib.file_digest(file, 'sha256').hexdigest()}"


class Runtimes:
    def __init__(self, spawner: Spawner, setting: str = "paths.runtime_python") -> None:
        """Errors point to `setting`, with which the user names an interpreter for this machine."""
        self._spawner = spawner
        self._setting = setting
        self._locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def build(self, step: BuildRuntime, environment: dict[str, str], emit: Emit) -> None:
        """Build in a temporary folder and then link to it, so that no daemon sees half a venv."""
        python = Path(step.context.python)
        if step.context.settings.paths.runtime_python:
            raise FailedPrecondition(
                f"{self._setting} names {python}, which is gone. Put it back.",
                reason_code="runtime_missing",
            )
        link = python.parent.parent
        async with self._locks[step.context.python]:
            if is_ready(step.context.python):
                return
            await anyio.to_thread.run_sync(remove_unused, step.context.python)
            build = link.with_name(f"{link.name}.{secrets.token_hex(4)}")
            build.mkdir(parents=True)
            claim = _claim(build)
            try:
                await self._install(step, build, environment, emit)
                if not is_ready(step.context.python):
                    link.unlink(missing_ok=True)
                    link.symlink_to(f"{build.name}/venv")
            finally:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(_release, build, claim)

    async def _install(
        self, step: BuildRuntime, build: Path, environment: dict[str, str], emit: Emit
    ) -> None:
        problem, workspace = step.context.problem, Workspace.at(step.context.folder)
        requirements, wanted = problem.requirements, []
        if await anyio.to_thread.run_sync(_wanted, problem, workspace):
            wanted = ["--requirements", requirements] if requirements else []
            wanted += ["--", *problem.packages]
        hidden = secrets_in(environment, step.context.routes)
        arguments = [uv.find_uv_bin(), sys.executable, str(build / "venv"), *wanted]
        launch = Launch(
            argv=["/bin/sh", "-c", _SCRIPT, "build", *arguments],
            folder=str(workspace.problem),
            environment=for_installers(environment, step.context)
            | {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"},
            cpus=step.on.mask,
            cgroup=step.on.cgroup,
            time_limit_s=step.longest_s,
            log=str(build / "errors.log"),
            secrets=hidden,
        )
        last_lines: deque[str] = deque(maxlen=8)

        async def show(line: bytes) -> None:
            text = output.redact(line, hidden).decode(errors="replace").strip()[:300]
            if text and not text.startswith("Using Python"):
                last_lines.append(text)
                await emit(text)

        if failure := describe_failure(await self._spawner.run(launch, show), launch):
            raise FailedPrecondition(
                f"The runtime could not be built: uv {failure}. Check"
                f" {requirements or 'your package index'}, or name an interpreter with"
                f" --set {self._setting}=PATH.\n" + "\n".join(last_lines),
                reason_code="runtime_build_failed",
            )


def _claim(build: Path) -> int:
    """Return a lock on a build, which tells other runners that it is not abandoned."""
    claim = os.open(build / "claim", os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(claim)
        raise
    return claim


def _release(build: Path, claim: int) -> None:
    """Unlock a build, and remove it unless the runtime links to it."""
    in_use = build.with_suffix("").resolve() == (build / "venv").resolve()
    os.close(claim)
    if not in_use:
        folders.remove(build)


def remove_unused(beside: str) -> None:
    """Remove other runtimes that no step has used for long, and the builds of killed runners."""
    mark_used(beside)
    for build in Path(beside).parents[2].glob("*.*"):
        if _BUILD.fullmatch(build.name):
            link = build.with_suffix("")
            with suppress(OSError):
                if time.time() - link.lstat().st_mtime > _UNUSED_S:
                    link.unlink()
            with suppress(OSError):
                _release(build, _claim(build))


def mark_used(python: str) -> None:
    """The time of a runtime's link is that of its last use."""
    with suppress(OSError):
        os.utime(python.removesuffix("/bin/python"), follow_symlinks=False)


def is_ready(python: str) -> bool:
    return os.path.exists(python)
