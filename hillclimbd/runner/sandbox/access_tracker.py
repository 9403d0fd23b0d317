"""Tracking what a program writes and connects to, and which of that its sandbox denies."""

import errno
import os
import re
from contextlib import suppress
from functools import partial

from hillclimbd.runner.sandbox import caches, cross_mount, folders, landlock
from hillclimbd.runner.sandbox.messages import Denial, DenialKind, Launch
from hillclimbd.runner.sandbox.path_access import PathAccess, nearest, real
from hillclimbd.runner.sandbox.result_guard import ResultGuard

_MAX_DENIALS, _MAX_TEMP_FILES = 50, 1000
# A process's own files, which are left to the kernel.
_OF_THE_PROCESS = re.compile(r"/proc/\d+/|/dev/(std|null$)")
_LOOPBACK = re.compile(r"(::ffff:)?(127\.|0\.0\.0\.0$)|::1?$")
_NAME_SERVER_PORT = 53
# What a user namespace shows for the ids that it does not map.
_UNMAPPED_ID = 65534


class AccessTracker:
    """Methods return a call's error number, 0 if it is done, or None to let the kernel do it."""

    def __init__(
        self, launch: Launch, layout: PathAccess, temp: str, real_root: int | None
    ) -> None:
        """`real_root` opens the machine's own mounts. It is None without namespaces."""
        assert launch.rules
        self.denials: dict[Denial, None] = {}
        # What it wrote in folders that it shares, with the size before. None for what it made.
        self.shared_files: dict[str, int | None] = {}
        # What it wrote in its private /tmp and the like.
        self.temp_files: set[str] = set()
        self.result_guard = ResultGuard(launch.result)
        self._layout = layout
        self._real_root = real_root
        self._isolated = real_root is not None
        # A read-only mount answers before Landlock, and programs expect Landlock's error.
        self._refusal = errno.EACCES if self._isolated and landlock.abi() else None
        self._offline = launch.rules["offline"]
        # On the machine's own mounts, this path leads to another folder than the program's.
        replacement = launch.rules.get("replacement")
        self._replaced = [replacement["in_place_of"]] if replacement else []
        self._sockets = {*map(real, launch.rules["sockets"]), *landlock.NAME_SERVICES}
        self._meant_to_stay = set(launch.rules["writable"])
        self._own = {real(launch.folder), real(temp)}
        self._home = real(caches.home_of(launch.environment))
        # As the program spells them.
        self._own_folders: set[str] = set()
        self._bound: set[str | int] = set()

    def deny(self, kind: DenialKind, target: str) -> None:
        if len(self.denials) < _MAX_DENIALS:
            self.denials[kind, target] = None

    def open(self, thread: int, path: str, flags: int) -> int | None:
        if _OF_THE_PROCESS.match(path):
            return None
        if self._is_in_own_folder(path):
            self.result_guard.note_write(thread, path)
            return None
        # A link may lead to a descriptor of the program's, which is not ours.
        is_link = os.path.islink(path)
        if os.access(path, os.F_OK):
            if flags & os.O_ACCMODE == os.O_RDONLY or (flags & os.O_EXCL and flags & os.O_CREAT):
                return None
            path = real(path)
        elif not (flags & os.O_CREAT and (path := _in_real_folder(path))):
            return None
        if path.startswith("/proc/") and self._layout.of(path) != "writable":
            # Landlock cannot allow a process's own files there without the kernel's settings.
            self.deny("write", path)
            return errno.EACCES
        return None if self._write_file(thread, path) or is_link else self._refusal

    def make(self, path: str) -> int | None:
        if self._is_in_own_folder(path):
            return None
        is_new = not os.path.lexists(path) and (path := _in_real_folder(path))
        return self._refusal if is_new and not self._write(path) else None

    def move(self, thread: int, source: str, target: str, as_link: bool) -> int | None:
        source, target = _in_real_folder(source), _in_real_folder(target)
        may_take = source and target and (as_link or self._write(source))
        if not (may_take and self._write_file(thread, target)) or self._real_root is None:
            return None
        layout = self._layout
        same_mount = nearest(source, layout) == nearest(target, layout)
        if not same_mount and layout.of(source) == layout.of(target) == "writable":
            call = partial(os.link, follow_symlinks=False) if as_link else os.rename
            if not (nearest(source, self._replaced) or nearest(target, self._replaced)):
                return cross_mount.in_real_mounts(call, source, target, layout, self._real_root)
        # An overlay cannot rename a folder that it only shows.
        is_shown = layout.of(source) == "overlay" and os.path.isdir(source)
        is_shown = is_shown and os.access(f".{source}", os.F_OK, dir_fd=self._real_root)
        if as_link or (same_mount and not is_shown):
            return None
        return cross_mount.move_by_copying(source, target)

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

    def remove_made(self, below: str) -> None:
        """Remove what it made in a folder that it shares."""
        for path, earlier_bytes in self.shared_files.items():
            if earlier_bytes is None and path.startswith(below):
                with suppress(OSError):
                    folders.remove(path)

    def _is_in_own_folder(self, path: str) -> bool:
        """The fast path for most writes: the program's clock runs while it waits for us."""
        folder = path.rpartition("/")[0]
        if folder not in self._own_folders and nearest(real(folder or "/"), self._own):
            self._own_folders.add(folder)
        return folder in self._own_folders

    def _write_file(self, thread: int, path: str) -> bool:
        self.result_guard.note_write(thread, path)
        if self._layout.of(path) in ("overlay", "tmpfs"):
            is_users = re.match(rf"{re.escape(self._home)}/(?!\.|go/)", path)
            if is_users or nearest(path, self._meant_to_stay):
                self.deny("discarded", path)
            is_temp = nearest(path, caches.TEMP_FOLDERS) and not nearest(path, [self._home])
            if (is_users or is_temp) and len(self.temp_files) < _MAX_TEMP_FILES:
                self.temp_files.add(path)
        return self._write(path)

    def _write(self, path: str) -> bool:
        """Return whether it may."""
        if nearest(path, self._own) or nearest(path, landlock.devices()):
            return True
        access = self._layout.of(path)
        if access in ("readable", "hidden"):
            self.deny("write", path)
            return False
        if access == "overlay" and self._has_unmapped_owner(path):
            self.deny("write", path)
        if access == "writable" and path not in self.shared_files:
            exists = os.path.lexists(path)
            self.shared_files[path] = os.lstat(path).st_blocks * 512 if exists else None
        return True

    def _has_unmapped_owner(self, path: str) -> bool:
        """An overlay cannot copy what has another user or group, and so cannot write below it."""
        while path not in self._layout and os.geteuid() not in (0, _UNMAPPED_ID):
            with suppress(OSError):
                if _UNMAPPED_ID in ((found := os.lstat(path)).st_uid, found.st_gid):
                    return True
            path = os.path.dirname(path)
        return False

    def _connect_locally(self, name: str) -> None:
        if name.startswith("@"):
            denied = landlock.abi() >= 6 or (self._isolated and self._offline)
        else:
            name = real(name)
            access = self._layout.of(name)
            needed = nearest(name, self._sockets) or access == "writable"
            covered = self._isolated and access != "readable"
            denied = not (needed or name.startswith("/proc/")) and (covered or landlock.abi() >= 9)
        if denied and name not in self._bound:
            self.deny("socket", name)


def _in_real_folder(path: str) -> str:
    """Return "" if its folder does not exist."""
    folder, _, name = path.rstrip("/").rpartition("/")
    return os.path.join(real(folder or "/"), name) if os.access(folder or "/", os.F_OK) else ""
