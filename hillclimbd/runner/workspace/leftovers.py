"""Removing the scratch files that a verifier leaves. Small ones stay, since they help to debug."""

import os
import sys
from collections.abc import Collection
from pathlib import Path

from hillclimb_client.protocol.wording import size
from hillclimbd.runner.sandbox import folders

_MAX_BYTES, _MAX_ENTRIES = 1 << 20, 100
_MAX_DEPTH = 8
_NOTE = "removed.txt"


def remove_scratch(folder: Path, wanted: Collection[str]) -> None:
    """Keep the `wanted` paths, and the smallest other files as far as the limits allow."""
    sizes, is_complete = _others(folder, wanted)
    if is_complete and len(sizes) <= _MAX_ENTRIES and sum(sizes.values()) <= _MAX_BYTES:
        return
    room, small = _MAX_BYTES, set()
    for name in sorted(sizes, key=sizes.__getitem__)[:_MAX_ENTRIES]:
        if (room := room - sizes[name]) >= 0:
            small.add(name)
    folders.keep_only(folder, {*wanted, *small} - {_NOTE}, sys.maxsize)
    largest = sorted(sizes.keys() - small, key=sizes.__getitem__, reverse=True)[:_MAX_ENTRIES]
    lines = [f"{size(sizes[name])}\t{name}\n" for name in largest]
    heading = "Scratch files are not kept. Name a file under output_artifacts to keep it.\n"
    (folder / _NOTE).write_bytes(os.fsencode("".join([heading, *lines])))


def _others(folder: Path, wanted: Collection[str]) -> tuple[dict[str, int], bool]:
    """Return the sizes of the files that are not wanted, and whether all folders were seen."""
    sizes, pending, seen, is_complete = {}, [""], 0, True
    while pending:
        above, seen = pending.pop(), seen + 1
        try:
            with os.scandir(f"{folder}/{above}") as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        if (name := above + entry.name) not in wanted:
                            sizes[name] = entry.stat(follow_symlinks=False).st_size
                    elif above.count("/") < _MAX_DEPTH and seen < _MAX_ENTRIES + len(wanted):
                        pending.append(f"{above}{entry.name}/")
                    else:
                        is_complete = False
        except PermissionError:
            is_complete = False
    return sizes, is_complete and seen <= _MAX_ENTRIES + len(wanted)
