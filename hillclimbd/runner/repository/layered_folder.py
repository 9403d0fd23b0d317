"""A folder that can be put back to an earlier state, by copying only what has changed since.

Each state is a layer: a folder with the files that differ from the layer below. Steps write in the
folder as they like, so nothing here follows a link in it.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.workspace.file_tree import EXECUTABLE, LINK, Blob

# A file's inode, change time and size, which no program can set back. For a folder, its mode alone.
_Signature = tuple[int, ...]


class Layer(NamedTuple):
    folder: str
    # False for a path that the layer removes.
    paths: dict[str, bool]


class LayeredFolder:
    """Paths are relative to `root`. Call `rescan` after any program has run in it."""

    def __init__(self, root: str, layers: Iterable[Layer]) -> None:
        self.root = root
        self.layers = list(layers)
        # As the folder is now, and as it was when it last equalled its layers.
        self._now: dict[str, _Signature] = {}
        self._clean: dict[str, _Signature] = {}

    def fill(self) -> None:
        folders.remove(self.root)
        os.makedirs(self.root)
        self._now, self._clean = {}, {}
        self._restore({path for layer in self.layers for path in layer.paths})

    def rescan(self) -> None:
        self._now = scan(self.root)

    @property
    def files(self) -> list[str]:
        """All that is not a folder."""
        return [path for path, signature in self._now.items() if signature[1:]]

    def changed(self) -> set[str]:
        if self._now == self._clean:
            return set()
        return {path for path, _ in self._now.items() ^ self._clean.items()}

    def revert(self) -> None:
        self._restore(self.changed())

    def pop(self) -> None:
        """Go back to the layer below the top one."""
        self._restore(self.changed().union(self.layers.pop().paths))

    def push(self, folder: str) -> None:
        """Make a new layer of all that has changed."""
        folders.remove(folder)
        os.makedirs(folder)
        self.layers.append(Layer(folder, {}))
        self.keep(self.changed())

    def keep(self, paths: Collection[str]) -> None:
        """Add these changes to the top layer."""
        top = self.layers[-1]
        for path in sorted(paths):
            top.paths[path] = False
            if path in self._now:
                os.makedirs(os.path.dirname(target := f"{top.folder}/{path}"), exist_ok=True)
                if self._now[path][1:]:
                    folders.remove(target)
                top.paths[path] = copy_entry(f"{self.root}/{path}", target)
            self._note(path, clean=True)

    def write(self, path: str, blob: Blob) -> None:
        """The file gets the time of now, so that a build sees it as changed."""
        folder, name = os.path.split(path)
        if name.endswith(".py"):  # Python would take bytecode of the same second and size as fresh.
            self._remove_bytecode(os.path.join(folder, "__pycache__"), name.removesuffix("py"))
        self.remove(path)
        if not blob.mode:
            # As in Git, a folder goes with its last file.
            while self._is_folder(folder) and not os.listdir(f"{self.root}/{folder}"):
                self.remove(folder)
                folder = os.path.dirname(folder)
            return
        self.make_folder(folder)
        if blob.mode == LINK:
            os.symlink(blob.read(), f"{self.root}/{path}")
        else:
            mode = 0o777 if blob.mode == EXECUTABLE else 0o666
            descriptor = os.open(f"{self.root}/{path}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            with open(descriptor, "wb") as file:
                file.write(blob.read())
        self._note(path)

    def make_folder(self, path: str) -> None:
        if path and not self._is_folder(path):
            self.make_folder(os.path.dirname(path))
            self.remove(path)
            os.mkdir(f"{self.root}/{path}")
            self._note(path)

    def remove(self, path: str) -> None:
        if self._is_folder(path):
            for name in os.listdir(f"{self.root}/{path}"):
                self.remove(f"{path}/{name}")
        if path in self._now:
            del self._now[path]
            folders.remove(f"{self.root}/{path}")

    def _remove_bytecode(self, cache: str, prefix: str) -> None:
        for name in os.listdir(f"{self.root}/{cache}") if self._is_folder(cache) else ():
            if name.startswith(prefix):
                self.remove(f"{cache}/{name}")

    def _is_folder(self, path: str) -> bool:
        return len(self._now.get(path, ())) == 1

    def _restore(self, paths: Collection[str]) -> None:
        sources = {path: self._source(path) for path in sorted(paths)}
        for path, source in reversed(sources.items()):
            stays = source and self._is_folder(path) and stat.S_ISDIR(os.lstat(source).st_mode)
            if not stays and path in self._now:
                del self._now[path]
                folders.remove(f"{self.root}/{path}")
            self._clean.pop(path, None)
        for path, source in sources.items():
            if source and copy_entry(source, f"{self.root}/{path}"):
                self._note(path, clean=True)

    def _source(self, path: str) -> str | None:
        layer = next((each for each in reversed(self.layers) if path in each.paths), None)
        return f"{layer.folder}/{path}" if layer and layer.paths[path] else None

    def _note(self, path: str, clean: bool = False) -> None:
        if not clean or path not in self._now or not self._now[path][1:]:
            with suppress(FileNotFoundError, NotADirectoryError):
                if not (folder := os.path.dirname(path)) or self._is_folder(folder):
                    self._now[path] = _signature(os.lstat(f"{self.root}/{path}"))
        if clean and path in self._now:
            self._clean[path] = self._now[path]
        elif clean:
            self._clean.pop(path, None)


def scan(root: str) -> dict[str, _Signature]:
    """A folder that a step has locked is opened again."""
    found: dict[str, _Signature] = {}
    os.chmod(root, os.stat(root).st_mode | stat.S_IRWXU)
    pending = [""]
    while pending:
        prefix = pending.pop()
        with suppress(OSError):  # An agent that is still at work may remove it.
            # By its descriptor, the kernel need not walk the whole path for each entry.
            descriptor = os.open(f"{root}/{prefix}.", os.O_RDONLY | os.O_DIRECTORY)
            try:
                for name in os.listdir(descriptor):
                    try:
                        status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    found[prefix + name] = signature = _signature(status)
                    if not signature[1:]:
                        if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                            os.chmod(name, status.st_mode | stat.S_IRWXU, dir_fd=descriptor)
                        pending.append(f"{prefix}{name}/")
            finally:
                os.close(descriptor)
    return found


def _signature(status: os.stat_result) -> _Signature:
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_ino, status.st_ctime_ns, status.st_size


def copy_entry(source: str, target: str) -> bool:
    """Copy a file or a link with its times, or make a folder. Return False for anything else."""
    status = os.lstat(source)
    if stat.S_ISDIR(status.st_mode):
        os.makedirs(target, exist_ok=True)
        os.chmod(target, status.st_mode | stat.S_IRWXU)
        return True
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISREG(status.st_mode):
        shutil.copyfile(source, target)
        os.chmod(target, status.st_mode & 0o777)
    else:
        return False
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
    return True
