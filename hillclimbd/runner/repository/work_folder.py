"""The warm copies of a repository in which candidates are built and measured, or written.

Each has three layers: the start, what setting up and building the baseline made of it, and a
candidate's change with its build. So a build is always incremental from the baseline's, and nothing
of one candidate is left for the next.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.runner.repository import relocation
from hillclimbd.runner.repository.layered_folder import Layer, LayeredFolder
from hillclimbd.runner.repository.shell import Ran, Shell
from hillclimbd.runner.repository.start import read_blob
from hillclimbd.runner.workspace.file_tree import ABSENT, LINK, Blob, FileTree
from hillclimbd.system.machine_identity import machine_id

_BYTECODE = re.compile(r"(.*/)?__pycache__/([^/]+?)\.[a-z]+-?\d+(\.opt-\d)?(-pytest-[\d.]+)?\.pyc")
_BASELINE_LAYERS = 2
_SHOWN_LINES = 15


class WorkFolder:
    """Hold `lock` while using it."""

    def __init__(self, shell: Shell, name: str, baseline_locks: dict[Path, anyio.Lock]) -> None:
        self.lock = anyio.Lock()
        self.start = start = shell.start
        self.place = start.work_folders / name
        self.copy = shell.copy_at(str(self.place / "tree"))
        self.files = LayeredFolder(self.copy.root, [])
        # How long each command took when it last ran here.
        self.seconds: dict[str, float] = {}
        self._is_mounted = self.copy.seen != self.copy.root
        # At one path, one build of the baseline serves all folders.
        self._baseline = (start.work_folders if self._is_mounted else self.place) / "baseline"
        self._baseline_lock = baseline_locks[self._baseline]
        self._built: FileTree | None = None
        self._is_scanned = True

    async def reset(self, shell: Shell) -> None:
        """Make it hold the built baseline."""
        self._built = None
        if len(self.files.layers) >= _BASELINE_LAYERS:
            await run_sync(self._back_to_baseline)
            return
        async with self._baseline_lock:
            if not await run_sync(self._fill):
                if failed := await self._set_up_and_build(shell):
                    raise baseline_failure(shell, failed)
                await run_sync(self._save_baseline)

    def holds(self, change: FileTree) -> bool:
        return change == self._built

    async def build(
        self, shell: Shell, change: FileTree, generated: Container[str] = ()
    ) -> Ran | None:
        """Make it hold this change, built. Return the build if that fails."""
        if self.holds(change):
            await run_sync(self.clean)
            return None
        if self.start.repository.compares_revisions:  # Each may need a setup of its own.
            await run_sync(self._fill)
            await run_sync(self.write, change)
            failed = await self._set_up_and_build(shell)
        else:
            await self.reset(shell)
            await run_sync(self.write, change)
            is_due = self.start.repository.build and self.start.between({}, change)
            ran = await self.run(shell, "build") if is_due else None
            failed = await run_sync(self._failure_of, ran, generated) if ran else None
        if not failed:
            await run_sync(self._push_change)
            self._built = change
        return failed

    async def run(
        self,
        shell: Shell,
        name: str,
        own: dict[str, str] | None = None,
        limit_s: float | None = None,
        stdout: str | None = None,
    ) -> Ran:
        self._is_scanned = False
        ran = await shell.run(self.copy, name, own, limit_s, stdout)
        self.seconds[name] = ran.report["wall_s"]
        return ran

    def expect_writes(self) -> None:
        """For a program that is started in it by other means than `run`."""
        self._is_scanned = False

    def write(self, change: FileTree) -> None:
        start, edited = self.start, self.start.between({}, change)
        for path, (_, new) in sorted(edited.items(), key=lambda each: each[1][1] != ABSENT):
            self.files.write(path, new)
        # Written anew, these are compiled again. A build that follows includes would do so anyway.
        for path in start.includes.sources_affected_by(edited) - edited.keys():
            self.files.write(path, start.blob(start.key_of(path)))

    def changed(self) -> set[str]:
        """Return the paths that differ from its top layer."""
        if not self._is_scanned:
            self.files.rescan()
            self._is_scanned = True
        return self.files.changed()

    def clean(self, keep_bytecode: bool = False) -> bool:
        """Undo what has been written since the build. Return whether bytecode was kept."""
        if not self.files.layers:  # After a restart, it has yet to be filled anew.
            return False
        found = filter(None, map(_BYTECODE.fullmatch, changed := self.changed()))
        kept = {each[0] for each in found if keep_bytecode and self._is_compiled(each, changed)}
        self.files.keep(kept | (changed & set(map(os.path.dirname, kept))))
        self.files.revert()
        if kept and self.files.layers[-1].folder == str(self._baseline):
            self._save_index()
        return bool(kept)

    def _is_compiled(self, bytecode: re.Match[str], changed: Container[str]) -> bool:
        source = f"{bytecode[1] or ''}{bytecode[2]}.py"
        there = (os.path.isfile(f"{self.copy.root}/{each}") for each in (source, bytecode[0]))
        return source not in changed and all(there)

    async def _set_up_and_build(self, shell: Shell) -> Ran | None:
        stated = self.start.repository.commands
        for name in "setup", "build":
            if name in stated and (ran := await self.run(shell, name)).failure:
                return ran
        return None

    def _failure_of(self, build: Ran, generated: Container[str]) -> Ran | None:
        """A build that a candidate may edit must not do what the candidate itself may not."""
        if build.failure:
            return build
        start = self.start
        for path in sorted(self.changed() & start.files):
            reason = path not in generated and start.rules.guard(key := start.key_of(path))
            if reason and read_blob(self.copy.root, path, cap=None) != start.blob(key):
                return build._replace(failure=f"its build changes {key}, which {reason}")
        return None

    def _fill(self) -> bool:
        """Return whether there was a build of the baseline to take."""
        self._built, self._is_scanned, built = None, True, self._saved_baseline()
        self.files.layers = []  # Should filling fail, it begins anew.
        files = LayeredFolder(self.copy.root, [self.start.layer, *filter(None, [built])])
        files.fill()
        self.files = files
        if not built:
            self._place_links()
        return bool(built)

    def _place_links(self) -> None:
        top = self.start.repository.top
        if not self._is_mounted:
            relocation.relocate(self.files, top, self.start.files)
        for path in self.start.manifest.linked:
            if not self._is_mounted:
                self.files.write(path, Blob.of(os.fsencode(f"{top}/{path}"), LINK))
            elif os.path.isdir(f"{top}/{path}"):
                self.files.make_folder(path)
            else:
                self.files.write(path, Blob.of(b""))

    def _back_to_baseline(self) -> None:
        self.changed()
        if len(self.files.layers) > _BASELINE_LAYERS:
            self.files.pop()
        else:
            self.files.revert()

    def _push_change(self) -> None:
        self.changed()
        self.files.push(str(self.place / "change"))

    def _save_baseline(self) -> None:
        self._index.unlink(missing_ok=True)
        self.changed()
        self.files.push(str(self._baseline))
        self._save_index()

    @property
    def _index(self) -> Path:
        return self._baseline.with_suffix(".json")

    def _save_index(self) -> None:
        """The layer is not synced, so it counts only until the machine restarts."""
        draft = self._index.with_suffix(".new")
        draft.write_text(json.dumps([machine_id(), self.files.layers[-1].paths]))
        draft.replace(self._index)

    def _saved_baseline(self) -> Layer | None:
        with suppress(FileNotFoundError, ValueError):
            boot, paths = json.loads(self._index.read_bytes())
            return Layer(str(self._baseline), paths) if boot == machine_id() else None
        return None


class WorkFolders:
    """Those of all of a runner's runs."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, WorkFolder]] = defaultdict(dict)
        self._baseline_locks: dict[str, dict[Path, anyio.Lock]] = defaultdict(
            lambda: defaultdict(anyio.Lock)
        )

    def get(self, shell: Shell, name: str) -> WorkFolder:
        run_id = shell.context.run_id
        folder = self._folders[run_id].get(name)
        # A resume can turn the sandbox on or off.
        if not folder or folder.copy != shell.copy_at(folder.copy.root):
            folder = self._folders[run_id][name] = WorkFolder(
                shell, name, self._baseline_locks[run_id]
            )
        return folder

    def forget(self, run_id: str) -> None:
        self._folders.pop(run_id, None)
        self._baseline_locks.pop(run_id, None)


def baseline_failure(
    shell: Shell, ran: Ran, code: str = "baseline_build", advice: str = ""
) -> FailedPrecondition:
    """Say how a command failed on the user's own code, and what its copy lacks."""
    start = shell.start
    lacking = [*start.manifest.withheld, *map(start.path_of, start.repository.sealed)]
    said = [f"In a copy of your working tree, {ran.failure}.", advice, *shell.explain(ran)]
    tail = ran.report["tail"].strip()
    said += (
        f"The copy has no {path}, which holds credentials or belongs to the holdout. To give it to"
        f" all commands and agents, add --set sandbox.read={start.repository.top}/{path}."
        for path in lacking
        if os.path.basename(path).removesuffix(".py") in tail
    )
    if "not found" in tail and os.path.isdir(f"{start.repository.folder}/.venv/bin"):
        said.append("If that is in .venv, activate it first, or name it as .venv/bin/NAME.")
    output = "\n".join(tail.splitlines()[-_SHOWN_LINES:])
    ending = f" The end of the output:\n{output}" if output else ""
    return FailedPrecondition(" ".join(filter(None, said)) + ending, reason_code=code)
