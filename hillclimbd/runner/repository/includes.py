"""Which C and C++ files an edit bears on. Many Makefiles do not say, and so leave stale objects."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_SOURCES = ".c", ".cc", ".cpp", ".cxx", ".cu"
_HEADERS = ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".def"
_MAKEFILES = "Makefile", "makefile", ".mk"
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<](?:[^">\n]*/)?([^">/\n]+)')


class Includes:
    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self._sources = set[str]()
        # By a file's name alone, which may find too many and never too few.
        self._includers: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            if path.endswith(_SOURCES + _HEADERS) and not (root / path).is_symlink():
                self._sources.update([path] if path.endswith(_SOURCES) else ())
                with suppress(OSError):
                    for name in _INCLUDE.findall((root / path).read_bytes()):
                        self._includers[os.fsdecode(name)].add(path)

    def sources_affected_by(self, paths: Iterable[str]) -> set[str]:
        pending, found = list(paths), set[str]()
        if any(path.endswith(_MAKEFILES) for path in pending):
            return self._sources
        while pending:
            new = self._includers.get(os.path.basename(pending.pop()), set()) - found
            found |= new
            pending += new
        return found & self._sources
