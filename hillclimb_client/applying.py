"""Applying a candidate's change to the user's repository: as a branch, or to the working tree.

Every file is merged before anything is written, so a conflict changes nothing.
"""

import base64
import os
import stat
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimb_client.protocol.git import Git, find_git, identity, joined
from hillclimb_client.protocol.replies import Applied, Status

_FILE, _EXECUTABLE, _LINK, _FOLDER = 0o100644, 0o100755, 0o120000, 0o40000


class _File(NamedTuple):
    # 0 if there is none.
    mode: int = 0
    content: bytes = b""


def apply(
    status: Status, change: Json, branch: str | None, force: bool, environment: Mapping[str, str]
) -> Applied:
    """`change` is the daemon's diff from the baseline. Without a `branch`, it is made here."""
    run_id, best, name = status["run_id"], status["best"], change["b"]
    if not status["repository"]:
        raise FailedPrecondition(
            f"Run {run_id} was not on a repository. Use `hillclimb summit`.",
            reason_code="no_repository",
        )
    if not change["files"]:
        raise FailedPrecondition(
            f"{name} of run {run_id} changes nothing, so there is nothing to apply.",
            reason_code="no_change",
        )
    trial = name, change["b_trial"]
    is_result = best is not None and trial == (
        f"{best['search']}/{best['candidate']}",
        best["trial"],
    )
    members = [(f"{each['search']}/{each['candidate']}", each["trial"]) for each in status["front"]]
    if not (force or (status["verdict"] == "gain" if is_result else trial in members)):
        verdict = (
            f"its verdict is {status['verdict']}"
            if status["verdict"]
            else "the run has not completed"
        )
        raise FailedPrecondition(
            f"No gain is confirmed for {name}: {verdict if is_result else 'it is not the result'}."
            " To apply it anyway, add --force.",
            reason_code="no_gain",
        )
    files = _Change(status["repository"], change["files"], environment)
    warnings = (
        [f"The change is marked suspicious: {each}." for each in best["suspicious"]]
        if best and is_result
        else []
    )
    if not is_result and trial in members:
        warnings.append(f"{name} is on the front, but only the run's result has a verdict.")
    commit = None
    if branch:
        unconfirmed = f"Apply {name} of run {run_id}\n\nIts gain is not confirmed.\n"
        commit = files.commit(branch, (is_result and change["commit_message"]) or unconfirmed)
        if files.has_uncommitted_work():
            warnings.append("The branch has the change alone, without your uncommitted work.")
    else:
        files.write_here()
    return Applied(
        run_id=run_id,
        candidate=name,
        repository=status["repository"],
        branch=branch,
        commit=commit,
        files=change["paths"],
        warnings=warnings,
    )


def refuse_other_repository(latest: Status, runs: Sequence[Status], folder: str) -> None:
    """Refuse `latest` if it ran on another repository, and this one has runs of its own."""
    here = Path(folder).resolve()
    around = [
        each for each in runs if each["repository"] and here.is_relative_to(each["repository"])
    ]
    if around and latest["repository"] not in {each["repository"] for each in around}:
        raise InvalidArgument(
            f"Your latest run, {latest['run_id']}, was not on this repository. Name a run:"
            f" the latest one here is {around[-1]['run_id']}.",
            reason_code="other_repository",
        )


class _Change:
    def __init__(self, top: str, files: Iterable[Json], environment: Mapping[str, str]) -> None:
        self._top = top
        self._environment = environment
        self._program = find_git(environment)
        self._git = Git(self._program, top, environment)
        self._files = {
            each["path"]: tuple(
                _File(each[f"{side}_mode"], base64.b64decode(each[side])) for side in ("old", "new")
            )
            for each in files
        }

    def has_uncommitted_work(self) -> bool:
        return bool(self._git.output("status", "--porcelain", "--untracked-files=normal"))

    def commit(self, branch: str, message: str) -> str:
        """Make a branch of HEAD and one commit, with an index of our own. Return the commit."""
        git, ref = self._git, f"refs/heads/{branch}"
        if branch.startswith("-") or git.run("check-ref-format", ref).returncode:
            raise InvalidArgument(f"{branch!r} cannot name a branch. Give --branch another name.")
        if git.line_or_none("rev-parse", "--verify", "--quiet", ref):
            raise FailedPrecondition(
                f"The branch {branch} exists already. Delete it, or use --branch NAME.",
                reason_code="branch_exists",
            )
        if not (head := git.line_or_none("rev-parse", "--verify", "--quiet", "HEAD")):
            raise FailedPrecondition(f"{self._top} has no commit yet. Make one, or use --here.")
        listed = (each.split("\t", 1) for each in git.records("ls-tree", "-r", "-t", "-z", head))
        in_head = {path: facts.split() for facts, path in listed}

        merged: dict[str, _File | None] = {}
        for path, (old, new) in self._files.items():
            mode, kind, name = in_head.get(path, ("0", "", ""))
            content = git.output("cat-file", "blob", name) if kind == "blob" else b""
            current = _File(int(mode, 8), content)
            # Git may hold a file in another form than the working tree, as with CRLF or LFS.
            if not (old.mode and old.content == content):
                old, new = self._as_committed(path, old), self._as_committed(path, new)
            merged[path] = self._merge(old, new, current)
        others = {path for path, (_, kind, _) in in_head.items() if kind != "tree"}
        files = self._without_conflicts(
            merged, others, "HEAD", "Commit your work first, or use --here."
        )

        with tempfile.TemporaryDirectory() as scratch:
            git = Git(self._program, self._top, self._with_identity(), f"{scratch}/index")
            git.output("read-tree", head)
            entries = []
            for path, file in files:
                name = "0" * len(head)
                if file.mode:
                    name = git.line("hash-object", "-w", "--stdin", given=file.content)
                entries.append(f"{file.mode:o} {name}\t{path}")
            git.output("update-index", "-z", "--index-info", given=joined(entries))
            tree = git.line("write-tree")
            if tree == git.line("rev-parse", f"{head}^{{tree}}"):
                raise FailedPrecondition("HEAD has this change already.", reason_code="no_change")
            commit = git.line("commit-tree", "-p", head, tree, given=message.encode())
        git.output("update-ref", "-m", "hillclimb apply", ref, commit, "")
        return commit

    def write_here(self) -> None:
        merged = {
            path: self._merge(old, new, self._read(path))
            for path, (old, new) in self._files.items()
        }
        if all(file == self._read(path) for path, file in merged.items()):
            raise FailedPrecondition(
                "The working tree has this change already.", reason_code="no_change"
            )
        others = {*filter(self._is_file, {str(f) for path in merged for f in Path(path).parents})}
        for folder in (path for path in merged if self._read(path).mode == _FOLDER):
            below = Path(self._top, folder).rglob("*")
            others.update(filter(self._is_file, (str(p.relative_to(self._top)) for p in below)))
        remedy = "Undo your own edits there, or make a branch by leaving out --here."
        for path, file in self._without_conflicts(merged, others, "the working tree", remedy):
            self._write(Path(self._top, path), file)

    def _merge(self, old: _File, new: _File, current: _File) -> _File | None:
        """Return what becomes of the current file, or None for a conflict."""
        if current.mode == _FOLDER and not old.mode:  # What is in it decides.
            return new
        if not (old.mode and new.mode and current.mode) or _LINK in (
            old.mode,
            new.mode,
            current.mode,
        ):
            same_kind = stat.S_IFMT(current.mode) == stat.S_IFMT(old.mode)
            return new if current == new or (same_kind and current.content == old.content) else None
        mode = current.mode if old.mode == new.mode else new.mode
        if current.content in (old.content, new.content):
            return _File(mode, new.content)
        if old.content == new.content:
            return _File(mode, current.content)
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, name) for name in ("current", "old", "new")]
            for path, file in zip(paths, (current, old, new), strict=True):
                path.write_bytes(file.content)
            done = self._git.run("merge-file", "--stdout", *map(str, paths))
        return None if done.returncode or current.mode == _FOLDER else _File(mode, done.stdout)

    def _without_conflicts(
        self, merged: Mapping[str, _File | None], others: set[str], where: str, remedy: str
    ) -> list[tuple[str, _File]]:
        """`others` are files that are there now. Deletions come first, to make room."""
        staying = {
            *(others - merged.keys()),
            *(path for path, file in merged.items() if file and file.mode),
        }
        folders = {str(folder) for path in staying for folder in Path(path).parents}
        if conflicts := sorted(
            {path for path, file in merged.items() if file is None} | (staying & folders)
        ):
            raise FailedPrecondition(
                f"The change conflicts with {where} in {', '.join(conflicts[:10])}, so nothing was"
                f" changed. {remedy}",
                reason_code="conflict",
            )
        files = ((path, file) for path, file in merged.items() if file is not None)
        return sorted(files, key=lambda each: bool(each[1].mode))

    def _as_committed(self, path: str, file: _File) -> _File:
        if file.mode not in (_FILE, _EXECUTABLE):
            return file
        # In a store of its own, so that a conflict leaves no object behind.
        with tempfile.TemporaryDirectory() as objects:
            git = Git(self._program, self._top, self._environment, objects=objects)
            name = git.line("hash-object", "-w", "--stdin", f"--path={path}", given=file.content)
            return _File(file.mode, git.output("cat-file", "blob", name))

    def _with_identity(self) -> Mapping[str, str]:
        """For a machine on which Git has not been told who the user is."""
        unknown = (
            role
            for role in ("AUTHOR", "COMMITTER")
            if self._git.run("var", f"GIT_{role}_IDENT").returncode
        )
        return {**self._environment, **identity(*unknown)}

    def _is_file(self, path: str) -> bool:
        return self._read(path).mode not in (0, _FOLDER)

    def _read(self, path: str) -> _File:
        whole = Path(self._top, path)
        if whole.is_symlink():
            return _File(_LINK, os.fsencode(os.readlink(whole)))
        if not whole.is_file():
            return _File(_FOLDER if whole.is_dir() else 0)
        return _File(
            _EXECUTABLE if whole.stat().st_mode & stat.S_IXUSR else _FILE, whole.read_bytes()
        )

    def _write(self, target: Path, file: _File) -> None:
        """Each file is replaced whole. After a kill, applying again does the rest."""
        if not file.mode:
            target.unlink(missing_ok=True)
            with suppress(OSError):
                for folder in target.parents[: len(target.relative_to(self._top).parts) - 1]:
                    folder.rmdir()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        (draft := target.with_name(".hillclimb-apply")).unlink(missing_ok=True)
        if file.mode == _LINK:
            os.symlink(file.content, os.fsencode(draft))
        else:
            draft.write_bytes(file.content)
            mode = (
                (target if target.is_file() and not target.is_symlink() else draft).stat().st_mode
            )
            if (file.mode == _EXECUTABLE) != bool(mode & stat.S_IXUSR):
                mode = mode | (mode & 0o444) >> 2 if file.mode == _EXECUTABLE else mode & ~0o111
            draft.chmod(mode)
        draft.replace(target)
