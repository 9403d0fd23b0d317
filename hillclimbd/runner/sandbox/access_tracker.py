"""What a program writes and connects to, and which of that its sandbox denies."""

import errno
import os
import re
import shutil
from contextlib import suppress

from hillclimbd.runner.sandbox import folders, landlock, process_tree
from hillclimbd.runner.sandbox.caches import home_of
from hillclimbd.runner.sandbox.messages import Denial, DenialKind, Launch
from hillclimbd.runner.sandbox.path_access import PathAccess, nearest, real

_MAX_DENIALS = 50
# These mean something else to the program than to us, and are its own.
_OF_THE_PROCESS = re.compile(r"/proc/(self|thread-self|\d+)/|/dev/(fd/|std|null$)")
_LOOPBACK = re.compile(r"(::ffff:)?(127\.|0\.0\.0\.0$)|::1?$")
_NAME_SERVER_PORT = 53


class AccessTracker:
    def __init__(self, launch: Launch, areas: PathAccess, temp: str, isolated: bool) -> None:
        """`isolated` says that it has namespaces."""
        assert launch.rules
        self.denials: dict[Denial, None] = {}
        # What it wrote in folders that it shares, with the size before. None for what it made.
        self.shared_files: dict[str, int | None] = {}
        self._areas = areas
        self._isolated = isolated
        # A read-only mount answers before Landlock, and programs expect Landlock's error.
        self._refusal = errno.EACCES if isolated and landlock.abi() else None
        self._offline = launch.rules["offline"]
        self._sockets = {*map(real, launch.rules["sockets"]), *landlock.NAME_SERVICES}
        self._own = {real(launch.folder), real(temp)}
        self._home = real(home_of(launch.environment))
        self._result = launch.result and real(launch.result)
        self._result_name = os.path.basename(launch.result or "")
        # As the program spells them.
        self._own_folders: set[str] = set()
        self._bound: set[str | int] = set()
        # Each process that wrote the result, followed by its ancestors.
        self._result_writers: set[tuple[int, ...]] = set()

    def deny(self, kind: DenialKind, target: str) -> None:
        if len(self.denials) < _MAX_DENIALS:
            self.denials[kind, target] = None

    def open(self, thread: int, path: str, flags: int) -> int | None:
        if _OF_THE_PROCESS.match(path) or self._is_plainly_own(path):
            return None
        # A link may lead to a descriptor of the program's, which is not ours.
        is_link = os.path.islink(path)
        if os.access(path, os.F_OK):
            if flags & os.O_ACCMODE == os.O_RDONLY or (flags & os.O_EXCL and flags & os.O_CREAT):
                return None
            path = real(path)
        elif not (flags & os.O_CREAT and (path := _in_real_folder(path))):
            return None
        if path.startswith("/proc/") and self._areas.of(path) != "writable":
            # Landlock cannot allow a process's own files there without the kernel's settings.
            self.deny("write", path)
            return errno.EACCES
        return None if self._write_file(thread, path) or is_link else self._refusal

    def make(self, path: str) -> int | None:
        if self._is_plainly_own(path):
            return None
        is_new = not os.path.lexists(path) and (path := _in_real_folder(path))
        return self._refusal if is_new and not self._write(path) else None

    def rename(self, thread: int, source: str, target: str, plain: bool) -> int | None:
        source, target = _in_real_folder(source), _in_real_folder(target)
        if not (source and target and self._write(source) and self._write_file(thread, target)):
            return None
        crosses_mounts = nearest(source, self._areas) != nearest(target, self._areas)
        return _move(source, target) if self._isolated and plain and crosses_mounts else None

    def bind(self, name: str, port: int) -> None:
        self._bound.add(port if port >= 0 else real(name) if name.startswith("/") else name)

    def connect(self, name: str, port: int) -> None:
        if port < 0:
            self._connect_locally(name)
        elif self._offline and port == _NAME_SERVER_PORT:
            self.deny("network", "a name server")
        elif self._offline and not _LOOPBACK.match(name):
            self.deny("network", f"[{name}]:{port}" if ":" in name else f"{name}:{port}")
        elif self._offline and port not in self._bound and 0 not in self._bound:
            self.deny("loopback", str(port))

    def has_stray_result_writer(self, main: int) -> bool:
        """Ask as the main process ends: did one that it had not waited for write the result too?"""
        if len(self._result_writers) < 2:
            return False
        alive = set(process_tree.descendants())
        return any(main not in line or alive.intersection(line) for line in self._result_writers)

    def remove_made(self, below: str) -> None:
        """Remove what it made in a folder that it shares."""
        for path, earlier_bytes in self.shared_files.items():
            if earlier_bytes is None and path.startswith(below):
                with suppress(OSError):
                    folders.remove(path)

    def _is_plainly_own(self, path: str) -> bool:
        """Most writes are, and the program's clock runs while it waits for the answer."""
        folder, _, name = path.rpartition("/")
        if folder not in self._own_folders and nearest(real(folder or "/"), self._own):
            self._own_folders.add(folder)
        return folder in self._own_folders and name != self._result_name

    def _write_file(self, thread: int, path: str) -> bool:
        if path == self._result:
            self._result_writers.add(tuple(process_tree.ancestry(thread)))
        folder, _, name = path.rpartition("/")
        in_home = folder == self._home and not name.startswith(".")
        if in_home and self._areas.of(path) in ("overlay", "tmpfs"):
            self.deny("discarded", path)
        return self._write(path)

    def _write(self, path: str) -> bool:
        """Return whether it may."""
        if nearest(path, self._own):
            return True
        access = self._areas.of(path)
        if access in ("readable", "hidden"):
            if nearest(path, landlock.devices()):
                return True
            self.deny("write", path)
            return False
        if access == "writable" and path not in self.shared_files:
            exists = os.path.lexists(path)
            self.shared_files[path] = os.lstat(path).st_blocks * 512 if exists else None
        return True

    def _connect_locally(self, name: str) -> None:
        if name.startswith("@"):
            denied = landlock.abi() >= 6 or (self._isolated and self._offline)
        else:
            name = real(name)
            access = self._areas.of(name)
            needed = nearest(name, self._sockets) or access == "writable"
            covered = self._isolated and access != "readable"
            denied = not (needed or name.startswith("/proc/")) and (covered or landlock.abi() >= 9)
        if denied and name not in self._bound:
            self.deny("socket", name)


def _in_real_folder(path: str) -> str:
    """Return "" if its folder does not exist."""
    folder, _, name = path.rstrip("/").rpartition("/")
    return os.path.join(real(folder or "/"), name) if os.access(folder or "/", os.F_OK) else ""


def _move(source: str, target: str) -> int:
    """The kernel renames only within a mount, and in a shell these may well share one."""
    draft = f"{os.path.dirname(target)}/.moving-{os.getpid()}"
    try:
        if os.path.isdir(source) and not os.path.islink(source):
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        os.replace(draft, target)
        folders.remove(source)
    except (OSError, RecursionError) as error:
        folders.remove(draft)
        return getattr(error, "errno", None) or errno.EXDEV
    return 0
