"""Pointing a copy of a repository at itself, where it cannot be mounted at the checkout's path."""

import os
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hillclimbd.runner.repository.layered_folder import LayeredFolder
from hillclimbd.runner.repository.start import read_blob
from hillclimbd.runner.workspace.file_tree import LINK, Blob

_LARGEST_BYTES = 1 << 26
_NEVER_TEXT = (".pyc", ".o", ".a", ".so", ".rlib", ".rmeta", ".png", ".npy", ".gz")


def relocated(text: str, old: str, new: str) -> str:
    """Replace a folder's path wherever it stands whole."""
    if old == new or old not in text:
        return text
    # The new path comes first, and stays: it may lie inside the old one.
    begins = r"(?:(?<![\w.])|(?<=-[IL]))"
    whole = rf"{begins}({re.escape(new)}|{re.escape(old)})(?![\w.-])"
    return re.sub(whole, lambda _: new, text)


def relocate(files: LayeredFolder, checkout: str, own_files: Container[str]) -> None:
    """Rewrite links, and what tools have written: editable installs, scripts and build files."""
    needle = os.fsencode(checkout)
    for path in files.files:
        whole = f"{files.root}/{path}"
        if os.path.islink(whole):
            target = os.readlink(whole)
            led_to = os.path.normpath(os.path.join(checkout, os.path.dirname(path), target))
            stays_inside = f"{led_to}/".startswith(f"{checkout}/")
            moved = relocated(target, checkout, files.root) if stays_inside else led_to
            if moved != target:
                files.write(path, Blob.of(os.fsencode(moved), LINK))
        elif not (path in own_files or path.startswith(".git/") or path.endswith(_NEVER_TEXT)):
            with suppress(OSError):
                blob = read_blob(files.root, path, _LARGEST_BYTES)
                if needle in (content := blob.read()) and b"\0" not in content:
                    text = relocated(os.fsdecode(content), checkout, files.root)
                    files.write(path, Blob.of(os.fsencode(text), blob.mode))


def editable_installs(environment: Mapping[str, str], checkout: str) -> Iterator[str]:
    """Yield the folders of the checkout that an active environment outside it imports from."""
    for prefix in filter(None, map(environment.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))):
        outside = not Path(prefix).is_relative_to(checkout)
        for file in Path(prefix).glob("lib/python*/site-packages/*.pth") if outside else ():
            lines = os.fsdecode(file.read_bytes()).splitlines()
            yield from (line for line in lines if Path(line).is_relative_to(checkout))
