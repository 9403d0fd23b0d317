"""Which of a repository's files a direct model is shown, since it cannot look for itself."""

import os
from collections.abc import Collection, Container

from hillclimbd.model.repository import Repository
from hillclimbd.runner.repository.edit_rules import is_source

MAX_FILES, MAX_BYTES = 100, 400_000
_LARGEST_SCRIPT_BYTES = 20_000


def files_to_show(
    folder: str, editable: Collection[str], tracked: Container[str], repository: Repository
) -> list[str] | None:
    """Return the benchmark's scripts and the editable text, or only the source code if that is
    too much. Return None if that is too much as well.
    """
    named = (path for path, why in repository.protected.items() if why == "bench")
    scripts = [
        p for p in named if is_source(p) and _is_text(f"{folder}/{p}", _LARGEST_SCRIPT_BYTES)
    ]
    # A list of what looks like a key is never complete, so other untracked files stay out.
    known = [
        path for path in editable if path in tracked or is_source(path) or path in repository.edit
    ]
    for choice in known, list(filter(is_source, known)):
        if 0 < len(choice) <= MAX_FILES:
            texts = [path for path in choice if _is_text(f"{folder}/{path}")]
            if sum(os.path.getsize(f"{folder}/{path}") for path in texts) <= MAX_BYTES:
                return list(dict.fromkeys([*scripts, *texts]))
    return None


def _is_text(path: str, most_bytes: float = float("inf")) -> bool:
    if os.path.islink(path) or not os.path.isfile(path) or os.path.getsize(path) > most_bytes:
        return False
    with open(path, "rb") as file:
        return b"\0" not in file.read(MAX_BYTES)
