"""The working tree that a run started from, as its folder keeps it."""

import json
import os
import stat
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.protocol.git import Git
from hillclimbd.model.repository import Repository
from hillclimbd.model.run import RunContext
from hillclimbd.runner.repository.edit_rules import EditRules
from hillclimbd.runner.repository.includes import Includes
from hillclimbd.runner.repository.layered_folder import Layer, scan
from hillclimbd.runner.sandbox import untrusted_files
from hillclimbd.runner.sandbox.untrusted_files import Unusable
from hillclimbd.runner.workspace.file_tree import (
    ABSENT,
    EXECUTABLE,
    FILE,
    LINK,
    MAX_FILE_BYTES,
    Blob,
    FileTree,
)
from hillclimbd.runner.workspace.patch import Changes, write_patch
from hillclimbd.runner.workspace.run_folder import View, Workspace


class Manifest(NamedTuple):
    # The paths of the files that Git does not ignore.
    files: list[str]
    # The keys of those that may be edited, and of those that a direct model is shown.
    editable: list[str]
    shown: list[str]
    # The paths of what is used in place, and of credentials that were not copied.
    linked: list[str]
    withheld: list[str]


class Start:
    """A *path* is relative to the repository's top. A change's *keys* are, to the subfolder."""

    def __init__(self, run_folder: str, repository: Repository) -> None:
        workspace = Workspace(run_folder)
        self.repository = repository
        self.root = workspace.problem
        self.sealed = workspace.problem_in(View(holdout=True))
        self.own = workspace.repository
        self.objects = self.own / "objects"
        self.work_folders = self.own / "folders"

    @staticmethod
    def of(context: RunContext) -> "Start":
        assert context.problem.repository
        return _cached(context.folder, context.problem.repository.model_dump_json())

    def save(self, manifest: Manifest) -> None:
        self.own.mkdir(exist_ok=True)
        (self.own / "manifest.json").write_text(json.dumps(manifest))

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest(*json.loads((self.own / "manifest.json").read_bytes()))

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(self.manifest.files)

    @cached_property
    def rules(self) -> EditRules:
        return EditRules(self.repository)

    @cached_property
    def layer(self) -> Layer:
        return Layer(str(self.root), dict.fromkeys(scan(str(self.root)), True))

    @cached_property
    def includes(self) -> Includes:
        return Includes(self.root, self.files)

    def path_of(self, key: str) -> str:
        return os.path.normpath(self.repository.subfolder + key)

    def key_of(self, path: str) -> str:
        subfolder = self.repository.subfolder
        if path.startswith(subfolder):
            return path.removeprefix(subfolder)
        return os.path.relpath(f"/{path}", f"/{subfolder}")

    def blob(self, key: str) -> Blob:
        path = self.path_of(key)
        return read_blob(str(self.root), path, cap=None) if path in self.files else ABSENT

    def between(self, a: FileTree, b: FileTree) -> Changes:
        """Return the files that differ between two changes, by path."""
        both = {key: (a.get(key) or self.blob(key), b.get(key) or self.blob(key)) for key in a | b}
        return {self.path_of(key): (old, new) for key, (old, new) in both.items() if old != new}

    def patch(self, change: FileTree, binary: bool = True) -> bytes:
        return write_patch(self.between({}, change), self.repository.object_format, binary)

    def git(self, folder: str | Path | None = None, index: str | None = None) -> Git:
        """Only for a folder whose `.git` no candidate or agent has had the chance to change."""
        alone = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "PATH": os.defpath}
        return Git(self.repository.git, str(folder or self.root), alone, index)


@lru_cache(8)
def _cached(run_folder: str, repository: str) -> Start:
    return Start(run_folder, Repository.model_validate_json(repository))


def forget_starts() -> None:
    _cached.cache_clear()


def read_blob(root: str, path: str, cap: int | None = MAX_FILE_BYTES) -> Blob:
    """A step may be swapping folders for links meanwhile, so each one on the way is checked."""
    *folders, name = path.split("/")
    at = os.open(root, os.O_PATH)
    try:
        for folder in folders:
            inner = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at)
            os.close(at)
            at = inner
        status = os.stat(name, dir_fd=at, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            return Blob.of(os.fsencode(os.readlink(name, dir_fd=at)), LINK)
        if not stat.S_ISREG(status.st_mode):
            return ABSENT
        content = untrusted_files.read_regular(Path(name), cap or status.st_size, at)
        return Blob.of(content, EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except Unusable as fault:
        raise Unusable(f"{path.removesuffix(name)}{fault}") from None
    finally:
        os.close(at)
