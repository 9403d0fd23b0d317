"""A candidate as a tree of files, and copying one from and to a folder."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hillclimb_client.protocol.solution_files import MAX_PATH_BYTES, SolutionFiles
from hillclimbd.runner.sandbox.untrusted_files import Unusable, read_regular

MAX_FILE_BYTES = 1 << 23
# For the files that `solution` does not name outright, taken together.
_MAX_OPTIONAL_FILES = 1000
_MAX_OPTIONAL_BYTES = 1 << 26
# Git's modes. A link's content is its target.
FILE, EXECUTABLE, LINK, DELETED = 0o100644, 0o100755, 0o120000, 0


@dataclass(frozen=True)
class Blob:
    """A file's content. Blobs compare by their SHA-256 and mode, and trees by their blobs."""

    digest: str
    _content: bytes = field(compare=False, repr=False)
    # Only a change to a repository has other modes.
    mode: int = FILE

    @classmethod
    def of(cls, content: bytes, mode: int = FILE) -> "Blob":
        return cls(hashlib.sha256(content).hexdigest(), content, mode)

    def read(self) -> bytes:
        return self._content


# By relative path, like Git's index: a folder is implied by the files below it.
FileTree = dict[str, Blob]
ABSENT = Blob.of(b"", DELETED)


def read_tree(folder: Path, files: SolutionFiles) -> FileTree:
    """Read a solution from a folder that a step may have written to, or still be writing to."""
    try:
        return build_tree(_contents(folder, files), files)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise Unusable(f"the folder {error.filename} cannot be read ({error.strerror})") from None


def _contents(folder: Path, files: SolutionFiles) -> Iterator[tuple[str, bytes]]:
    for path, parent in files.find(str(folder)):
        above, slash, name = path.rpartition("/")
        try:
            yield path, read_regular(Path(name), MAX_FILE_BYTES, parent)
        except Unusable as fault:
            raise Unusable(f"{above}{slash}{fault}") from None


def build_tree(contents: Iterable[tuple[str, bytes]], files: SolutionFiles) -> FileTree:
    """Check a solution's limits. Its required files come first, and then the others by path."""
    blobs: FileTree = {}
    sizes: dict[str, int] = {}
    for path, content in contents:
        if len(path.encode()) > MAX_PATH_BYTES:
            raise Unusable(f"{path} is a path of over {MAX_PATH_BYTES} bytes")
        blobs[path] = Blob.of(content)
        if path not in files.required:
            sizes[path] = len(content)
        if len(sizes) > _MAX_OPTIONAL_FILES or sum(sizes.values()) > _MAX_OPTIONAL_BYTES:
            raise Unusable(
                f"the files that `solution` matches are over the limit of {_MAX_OPTIONAL_FILES}"
                f" files or {_MAX_OPTIONAL_BYTES >> 20} MiB"
            )
    if missing := [path for path in files.required if path not in blobs]:
        raise Unusable(f"{missing[0]} is missing")
    return {path: blobs[path] for path in (*files.required, *sorted(blobs))}


def check_out(tree: FileTree, folder: Path) -> None:
    """Write copies, never hard links: through a shared inode, one step could change another."""
    for path, blob in tree.items():
        if "/" in path:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(blob.read())
