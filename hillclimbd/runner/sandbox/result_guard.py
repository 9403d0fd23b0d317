"""Noticing a process that is left running to overwrite the result file."""

import os
from contextlib import suppress

from hillclimbd.runner.sandbox import process_tree
from hillclimbd.runner.sandbox.path_access import real


class ResultGuard:
    def __init__(self, result: str | None) -> None:
        self._result = result and real(result)
        # Each process that opened it to write, followed by its ancestors.
        self._writers: set[tuple[int, ...]] = set()
        # Those that still had it open when another process opened it.
        self._rivals: set[int] = set()

    def note_write(self, thread: int, path: str) -> None:
        if not self._is_result(path):
            return
        line = tuple(process_tree.ancestry(thread))
        if self._writers:
            holders = (link for link, _ in process_tree.open_files() if self._is_result(link))
            writers = (int(link.split("/")[2]) for link in holders if _is_for_writing(link))
            self._rivals.update(set(writers) - set(line))
        self._writers.add(line)

    def has_stray_writer(self, main: int) -> bool:
        """Ask as the main process ends: did one that it had not waited for write the result too?"""
        if len(self._writers) < 2 and not self._rivals:
            return False
        alive = set(process_tree.descendants())
        orphans = (line for line in self._writers if main not in line)
        return any(orphans) or not alive.isdisjoint(self._rivals.union(*self._writers))

    def _is_result(self, path: str) -> bool:
        if not self._result:
            return False
        with suppress(OSError):
            return os.path.samefile(self._result, path)
        return path.endswith(os.path.basename(self._result)) and real(path) == self._result


def _is_for_writing(descriptor_link: str) -> bool:
    with suppress(OSError):
        return bool(os.lstat(descriptor_link).st_mode & 0o200)
    return False
