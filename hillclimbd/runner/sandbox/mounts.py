"""Building a step's view of the file system, inside its mount namespace."""

import os
import re
import shutil
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import PurePosixPath

from hillclimbd.runner.sandbox import kernel, path_access
from hillclimbd.runner.sandbox.messages import Replacement, Rules
from hillclimbd.runner.sandbox.path_access import PathAccess
from hillclimbd.system import kernel_files

# These numbers are the same on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CLONE, _FROM_DESCRIPTOR, _EMPTY_PATH, _RECURSIVE = 0x1, 0x4, 0x1000, 0x8000
_READ_ONLY, _NO_SETUID, _NO_DEVICES = 0x1, 0x2, 0x4
_SLAVES = 0x80000 | 0x4000
_MAX_LINKS = 40
# Each of these costs every step some time.
_MAX_OVERLAYS, _MAX_COPIED_BYTES = 64, 1 << 16

# Folders whose file system cannot be under an overlay.
_no_overlay: set[str] = set()


def stop_propagating() -> None:
    """The machine's new mounts still arrive here, and ours never reach it."""
    kernel.call("mount", None, b"/", None, _SLAVES, None)


def probe() -> None:
    """Raise if a call that `build_view` depends on is refused."""
    _set_flags("/", add=_READ_ONLY, recursive=True)
    kernel.call("mount", b"tmpfs", b"/dev", b"tmpfs", 0, None)
    _attach(_clone("/dev"), "/dev")


def replace_folder(replacement: Replacement) -> None:
    _mount_points()  # These are cached, and must be the machine's own.
    with ExitStack() as opened:
        sources = {replacement["in_place_of"]: replacement["folder"]}
        sources |= {path: path for path in replacement["kept"] if os.path.exists(path)}
        clones = {}
        for target, source in sources.items():
            opened.callback(os.close, clone := _clone(source))
            clones[target] = clone
            if target == source:
                _set_flags("", add=_READ_ONLY, recursive=True, at=clone)
        for target, clone in clones.items():
            _attach(clone, target)


def build_view(
    rules: Rules, private: set[str], temp: str, tmpfs_size: str
) -> tuple[PathAccess, int]:
    """Return the areas, and a descriptor of the tmpfs that takes the writes to private folders."""
    private, crossed = _split_at_mounts(private, rules)
    with ExitStack() as opened:

        def clone(path: str, at: int = kernel.AT_FDCWD) -> int:
            opened.callback(os.close, descriptor := _clone(path, at))
            return descriptor

        writable = {path: clone(path) for path in path_access.existing(rules["writable"])}
        _set_flags("/", add=_READ_ONLY, recursive=True)
        for needed in "/proc", "/sys/fs/cgroup":  # Landlock guards these.
            with suppress(OSError):
                _set_flags(needed, remove=_READ_ONLY)
        # The real temp folder is put back on top of it.
        options = f"size={tmpfs_size},mode=700".encode()
        flags = _NO_SETUID | _NO_DEVICES
        kernel.call("mount", b"tmpfs", os.fsencode(temp), b"tmpfs", flags, options)
        os.chdir(temp)
        layout, names = _make_layers(rules, private, crossed)
        links = [link for link in _links(rules, layout) if _is_ours(layout, link[0])]
        tmpfs = os.open(".", os.O_PATH)

        sources, copied = dict(writable), []
        for path, access in layout.items():
            if path in names:
                sources[path] = clone(names[path], tmpfs)
            elif access == "hidden":  # Not even root can open a device on such a mount.
                sources[path] = clone(os.devnull)
                _set_flags("", add=_NO_DEVICES, at=sources[path])
            elif access == "readable" and _copy_if_small(path, layout, names):
                copied.append(path)
            elif access == "readable":
                with suppress(OSError):  # It has just gone, or is another user's FUSE mount.
                    sources[path] = clone(path)
        for path in copied:
            del layout[path]
        for path in filter(sources.__contains__, layout):
            if _is_ours(layout, path):
                _make_mount_point(path, sources[path])
            with suppress(FileNotFoundError):
                _attach(sources[path], path)
        for path, target in links:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with suppress(FileExistsError):
                os.symlink(target, path)
        for path in filter(names.__contains__, layout.having("hidden")):
            if not os.listdir(names[path]):
                os.chmod(names[path], 0)
            _set_flags("", add=_READ_ONLY, at=sources[path])
    return layout, tmpfs


def _split_at_mounts(private: set[str], rules: Rules) -> tuple[set[str], set[str]]:
    """An overlay hides the mounts below it, so such a folder's subfolders get overlays instead.

    Return all the private folders, and those of them that have mounts below.
    """
    points, above = _mount_points()
    folders, pending = set(private), sorted(private & above, key=len)
    left_alone = points | (path_access.existing(rules["protected"]) if pending else set())
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                is_wanted = entry.is_dir(follow_symlinks=False) and entry.path not in left_alone
                if is_wanted and len(folders) < _MAX_OVERLAYS and os.access(entry, os.W_OK):
                    folders.add(entry.path)
                    pending += [entry.path] * (entry.path in above)
    return folders, folders & above


def _copy_if_small(path: str, layout: PathAccess, names: dict[str, str]) -> bool:
    """A file that is mounted into a tmpfs is read-only, unlike a copy."""
    folder, name = os.path.split(path)
    with suppress(OSError):
        found = os.lstat(path) if layout.get(folder) == "tmpfs" else None
        is_own_file = found and stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid()
        if found and is_own_file and found.st_size <= _MAX_COPIED_BYTES:
            shutil.copy2(path, f"{names[folder]}/{name}")
            return True
    return False


def _make_layers(
    rules: Rules, private: set[str], crossed: set[str]
) -> tuple[PathAccess, dict[str, str]]:
    """Make the folders that stand in for real ones, in the current one, and return their names."""
    plain = crossed | (_no_overlay & private) | set(filter(_is_empty, private))
    layout = path_access.resolve(rules, overlays=private - plain, tmpfs=plain)
    names = {}
    for number, path in enumerate(layout.having("overlay", "tmpfs", "hidden")):
        if not os.path.isdir(path):
            continue
        names[path] = name = f"{len(_no_overlay)}.{number}"
        os.mkdir(name)
        if layout[path] != "hidden":
            os.chmod(name, stat.S_IMODE(os.stat(path).st_mode) | stat.S_IRWXU)
        if layout[path] == "overlay" and not _mount_overlay(path, name):
            _no_overlay.add(path)
            return _make_layers(rules, private, crossed)
    return layout, names


def _mount_overlay(lower: str, upper: str) -> bool:
    """Mount it on its own upper folder."""
    os.mkdir(work := f"{upper}.work")
    escaped = re.sub(r"[\\,:]", r"\\\g<0>", lower)
    options = os.fsencode(f"lowerdir={escaped},upperdir={upper},workdir={work},userxattr")
    try:
        kernel.call("mount", b"overlay", upper.encode(), b"overlay", _NO_SETUID, options)
    except OSError:
        return False
    return True


def _is_empty(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return next(entries, None) is None
    return False


def _is_ours(layout: PathAccess, path: str) -> bool:
    """Whether the path lies in a folder that starts empty."""
    return layout.of(os.path.dirname(path)) in ("hidden", "tmpfs")


def _links(rules: Rules, layout: PathAccess) -> Iterator[tuple[str, str]]:
    """Yield the symbolic links by which the step's paths are reached, each with its target."""
    paths = [*rules["readable"], *rules["writable"], *rules["links"]]
    yield from _links_on_the_way(path for path in paths if path not in layout)
    for folder in layout.having("tmpfs"):
        with suppress(OSError), os.scandir(folder) as entries:
            yield from ((each.path, os.readlink(each)) for each in entries if each.is_symlink())


def _links_on_the_way(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    for path in paths:
        if not os.access(path, os.F_OK) or path_access.real(path) == path:
            continue
        reached, ahead, followed = "/", path.split("/"), 0
        if path_access.real(folder := os.path.dirname(path)) == folder:
            reached, ahead = folder, ahead[-1:]
        while ahead and followed < _MAX_LINKS:
            step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
            if os.path.islink(step):
                yield step, (target := os.readlink(step))
                reached = "/" if target.startswith("/") else reached
                ahead[:0], followed = target.split("/"), followed + 1
            else:
                reached = step


def _make_mount_point(path: str, source: int) -> None:
    if stat.S_ISDIR(os.fstat(source).st_mode):
        os.makedirs(path, exist_ok=True)
    else:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.mknod(path)


@cache  # The runner replaces a supervisor after any change to the mounts.
def _mount_points() -> tuple[set[str], set[str]]:
    """Return them, and the folders above them."""
    fields = (line.split()[4] for line in kernel_files.read("/proc/self/mountinfo").splitlines())
    points = {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), f)) for f in fields
    }
    return points, {str(parent) for point in points for parent in PurePosixPath(point).parents}


def _clone(path: str, at: int = kernel.AT_FDCWD) -> int:
    return kernel.syscall(_OPEN_TREE, at, os.fsencode(path), _CLONE | _RECURSIVE | os.O_CLOEXEC)


def _attach(source: int, path: str) -> None:
    kernel.syscall(_MOVE_MOUNT, source, b"", kernel.AT_FDCWD, os.fsencode(path), _FROM_DESCRIPTOR)


def _set_flags(
    path: str, add: int = 0, remove: int = 0, recursive: bool = False, at: int = kernel.AT_FDCWD
) -> None:
    attributes = struct.pack("4Q", add, remove, 0, 0)
    flags = _EMPTY_PATH | (_RECURSIVE if recursive else 0)
    kernel.syscall(_MOUNT_SETATTR, at, os.fsencode(path), flags, attributes, len(attributes))
