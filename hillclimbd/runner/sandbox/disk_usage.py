"""Measures a program's disk use, and enforces its limit.

Without a limit of its own, a program may hold as much of a file system as is still free on it. That
is half of what was free for one program, and leaves room however many write at once.
"""

import errno
import math
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from hillclimbd.runner.sandbox import process_tree
from hillclimbd.runner.sandbox.messages import Launch, Shortage

# Samples come as often as a core could fill the room that is left.
_BYTES_A_SECOND, _SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 1 << 31, 0.005, 10.0
# The room on a file system that the program has just begun to use is not known yet.
_NEW_PLACE_PAUSE_S = 0.1
# Counting files takes the program's time, so it gets this share, or the second when it is urgent.
_USUAL_SHARE, _URGENT_SHARE, _USUAL_COUNT_GAP_S = 0.002, 0.1, 1.0
_HARMLESS_BYTES = 1 << 20
_CLOCK_TICK_S = 0.02
# Whoever holds less than both of these is not the reason that a disk is full.
_BLAMED_BYTES, _BLAMED_SHARE = 1 << 30, 0.1


class _Use(NamedTuple):
    size: int = 0
    files: int = 0


class DiskUsage:
    def __init__(
        self, launch: Launch, temp: str, tmpfs: int | None, shared: Mapping[str, int | None]
    ) -> None:
        """`shared` grows as the program writes to files outside its own folders."""
        self.shortage: Shortage | None = None
        self._limit = launch.disk_bytes
        self._rate = _BYTES_A_SECOND * (len(launch.cpus or ()) or 1)
        self._folders = [launch.folder, temp, *filter(None, [os.path.dirname(launch.stdout or "")])]
        # A repository's folder is full of files that the program has not written.
        self._began_at = time.time() - _CLOCK_TICK_S
        self._shared = shared
        self._shared_seen = 0
        self._tmpfs = tmpfs
        # By device: a way to ask for its state, what the program held, and what was free then.
        self._places: dict[int, str | int] = {}
        self._held: dict[int, _Use] = {}
        self._free: dict[int, _Use] = {}
        self._counted_at, self._count_s = time.monotonic(), 0.0
        self._sampled_s, self._next_sample_s = 0.0, math.inf
        if launch.limited:
            for folder in self._folders:
                self._add(folder)
            if tmpfs is not None:
                self._add(tmpfs)
            self._next_sample_s = self._pause_s(self._room(self._free, self._held))

    @property
    def next_sample_s(self) -> float:
        if self._places and len(self._shared) > self._shared_seen:
            return min(self._next_sample_s, self._sampled_s + _NEW_PLACE_PAUSE_S)
        return self._next_sample_s

    def sample(self, age_s: float) -> bool:
        """Return whether the program is over its limit."""
        if not self._places:
            return False
        room, waited_s = self._least_room(), time.monotonic() - self._counted_at
        is_due = waited_s > max(_USUAL_COUNT_GAP_S, self._count_s / _USUAL_SHARE)
        # Others' deletions can hide its writes. That matters only under a limit of its own.
        is_due = is_due and bool(self._limit or room < self._room(self._free, self._held))
        if is_due or (room < 0 and waited_s > self._count_s / _URGENT_SHARE):
            room = self._judge()
        self._sampled_s, self._next_sample_s = age_s, age_s + self._pause_s(room)
        return self.shortage is not None

    def ran_out_of_disk(self, failed: bool) -> bool:
        """Ask once the program is gone."""
        if self._places and not self.shortage and (self._limit or failed or self._least_room() < 0):
            self._judge(over_quota=failed)
        return self.shortage is not None

    def _add(self, place: str | int) -> None:
        if (device := os.stat(place).st_dev) not in self._places:
            self._places[device], self._held[device] = place, _Use()
            self._free[device] = _free(place)

    def _least_room(self) -> float:
        """Asking what is free costs little. At worst, the program took all that has gone."""
        if len(self._shared) > self._shared_seen:
            for folder in set(map(os.path.dirname, list(self._shared)[self._shared_seen :])):
                with suppress(OSError):
                    self._add(folder)
            self._shared_seen = len(self._shared)
        free = {device: _free(place) for device, place in self._places.items()}
        most = {each: _at_most(self._held[each], self._free[each], free[each]) for each in free}
        return self._room(free, most)

    def _room(self, free: Mapping[int, _Use], held: Mapping[int, _Use]) -> float:
        if self._limit:
            return self._limit - sum(each.size for each in held.values())
        return min(_room_on(free[device], held[device]) for device in free)

    def _judge(self, over_quota: bool = False) -> float:
        """Count what it holds, and return the room that is left."""
        began, before = time.monotonic(), self._held
        self._least_room()
        self._held = self._count()
        self._free = {device: _free(place) for device, place in self._places.items()}
        self._counted_at = time.monotonic()
        self._count_s = self._counted_at - began
        if self._limit:
            if (total := sum(each.size for each in self._held.values())) > self._limit:
                self.shortage = Shortage(held_bytes=total, left_bytes=None, blamed=True)
            return self._limit - total
        for device, held in self._held.items():
            place, free = self._places[device], self._free[device]
            if over_quota and held.size > _HARMLESS_BYTES and not _has_quota_left(place):
                free = _Use(0, free.files)
            # A program that has stopped growing is not ended because another fills the disk.
            if _room_on(free, held) < 0 and (over_quota or held > before[device]):
                whole = os.statvfs(place)
                blamed = held.size >= min(
                    _BLAMED_BYTES, _BLAMED_SHARE * whole.f_blocks * whole.f_frsize
                ) or held.files >= max(_BLAMED_SHARE * whole.f_files, free.files)
                self.shortage = Shortage(held_bytes=held.size, left_bytes=free.size, blamed=blamed)
        return self._room(self._free, self._held)

    def _count(self) -> dict[int, _Use]:
        sizes, files, seen = Counter[int](), Counter[int](), set()
        for found, earlier_bytes in self._files():
            if (found.st_dev, found.st_ino) not in seen:
                seen.add((found.st_dev, found.st_ino))
                sizes[found.st_dev] += max(found.st_blocks * 512 - earlier_bytes, 0)
                files[found.st_dev] += 1
        held = {device: _Use(sizes[device], files[device]) for device in self._places}
        if self._tmpfs is not None:
            whole = os.statvfs(self._tmpfs)
            held[os.stat(self._tmpfs).st_dev] = _Use(
                tmpfs_bytes(self._tmpfs), whole.f_files - whole.f_ffree
            )
        return held

    def _files(self) -> Iterator[tuple[os.stat_result, int]]:
        pending = list(self._folders)
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(OSError):
                        found = entry.stat(follow_symlinks=False)
                        if found.st_ctime >= self._began_at:
                            yield found, 0
                        pending += [entry.path] * stat.S_ISDIR(found.st_mode)
        for path, earlier_bytes in self._shared.items():
            with suppress(OSError):
                yield os.lstat(path), earlier_bytes or 0
        for link, name in process_tree.open_files():
            if name.endswith(" (deleted)"):  # Temp files often have no name.
                with suppress(OSError):
                    yield os.stat(link), 0

    def _pause_s(self, room: float) -> float:
        return min(max(room / self._rate, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)


def tmpfs_bytes(tmpfs: int | None) -> int:
    if tmpfs is None:
        return 0
    state = os.statvfs(tmpfs)
    return (state.f_blocks - state.f_bfree) * state.f_frsize


def _at_most(held: _Use, free_then: _Use, free_now: _Use) -> _Use:
    size = held.size + max(free_then.size - free_now.size, 0)
    return _Use(size, held.files + max(free_then.files - free_now.files, 0))


def _room_on(free: _Use, held: _Use) -> float:
    if held.files > max(free.files, 1000):
        return -1
    return max((free.size - held.size) / 2, _HARMLESS_BYTES - held.size)


def _free(place: str | int) -> _Use:
    """Some file systems count no files, or nothing at all."""
    with suppress(OSError):
        if (state := os.statvfs(place)).f_blocks:
            return _Use(state.f_bavail * state.f_frsize, state.f_favail if state.f_files else 2**62)
    return _Use(2**62, 2**62)


def _has_quota_left(place: str | int) -> bool:
    """A user's quota does not show in what is free."""
    if isinstance(place, int):
        return True
    try:
        with open(os.open(place, os.O_TMPFILE | os.O_WRONLY), "wb") as probe:
            os.posix_fallocate(probe.fileno(), 0, _HARMLESS_BYTES)
    except OSError as error:
        return error.errno != errno.EDQUOT
    return True
