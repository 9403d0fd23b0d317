"""Reading and writing the small files of /proc and /sys."""

import os


def read(path: str | os.PathLike[str]) -> bytes:
    """Return nothing if it cannot be read, as when its process has just ended."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def write(path: str, value: bytes) -> None:
    with open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        file.write(value)


def counters(path: str) -> dict[bytes, int]:
    """Read a file of the kernel's whose lines are a name and a number."""
    rows = (line.split() for line in read(path).splitlines())
    return {row[0].rstrip(b":"): int(row[1]) for row in rows if row[1:] and row[1].isdigit()}
