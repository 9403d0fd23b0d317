"""Files as batches of chunks: a snapshot for a worker, and a replicate's outputs from one."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hillclimbd.runner.sandbox import untrusted_files

BATCH_BYTES = 1 << 23
MAX_RETURNED_BYTES = 1 << 28
MAX_RETURNED_FILES = 1000
_MAX_RETURNED_DEPTH = 32
# A link beside a worker's private cache, by which sealed snapshots share the public one's files.
PUBLIC_LINK = "public"
_CHUNK_OVERHEAD_BYTES = 1 << 12


class Chunk(NamedTuple):
    """A folder, a link with its target, or the next part of a file."""

    name: str
    mode: int
    content: bytes


def link(name: str, target: str) -> Chunk:
    return Chunk(name, stat.S_IFLNK, os.fsencode(target))


def chunks_of(name: str, path: Path) -> Iterator[Chunk]:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        yield Chunk(name, stat.S_IFDIR, b"")
        return
    with path.open("rb") as file:
        yield Chunk(name, mode, file.read(BATCH_BYTES))
        while content := file.read(BATCH_BYTES):
            yield Chunk(name, mode, content)


def digest_of(chunks: Iterable[Chunk]) -> str:
    hashed = hashlib.sha256()
    for name, mode, content in chunks:
        hashed.update(b"%b\0%d\0%d\0" % (os.fsencode(name), mode, len(content)))
        hashed.update(content)
    return hashed.hexdigest()


def batches(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    batch, size = list[Chunk](), 0
    for chunk in chunks:
        batch.append(chunk)
        if (size := size + len(chunk.content) + _CHUNK_OVERHEAD_BYTES) >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def unpack(folder: Path, chunks: Iterable[Chunk]) -> None:
    for name, mode, content in chunks:
        if stat.S_ISDIR(mode):
            (folder / name).mkdir()
        elif stat.S_ISLNK(mode):
            (folder / name).symlink_to(os.fsdecode(content))
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            with open(os.open(folder / name, flags, mode & 0o777 | 0o600), "wb") as file:
                file.write(content)


def gather_outputs(folder: Path, first: list[str]) -> tuple[list[Chunk], list[str]]:
    """Return a replicate's regular files, starting with `first`, and the names left out."""
    names = (path.removeprefix(f"{folder}/") for path in untrusted_files.below(folder))
    taken, left, room = list[Chunk](), [], MAX_RETURNED_BYTES
    for name in sorted(names, key=lambda name: first.index(name) if name in first else len(first)):
        with suppress(OSError), untrusted_files.open_regular(folder / name) as file:
            status = os.fstat(file.fileno())
            too_many = len(taken) >= MAX_RETURNED_FILES or name.count("/") > _MAX_RETURNED_DEPTH
            if too_many or status.st_size > room:
                left.append(name)
                continue
            taken.append(Chunk(name, status.st_mode, file.read()))
            room -= status.st_size
    return taken, left
