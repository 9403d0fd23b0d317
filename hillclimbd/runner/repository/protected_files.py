"""Finding the files that a repository's commands depend on: scripts, inputs and data."""

import os
import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hillclimb_client.protocol.solution_files import PARAMS
from hillclimbd.model.repository import Repository
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.repository import commands
from hillclimbd.runner.repository.checkout import MARKS_OF_A_TOOL, Checkout, has_any
from hillclimbd.runner.repository.edit_rules import is_source, is_test

_PREPARING = "setup", "build"
_SYSTEM = "/dev/", "/proc/", "/sys/", "/usr/", "/etc/"
_DATA = re.compile(
    r"data/.*|.*\.(csv|tsv|json|jsonl|ndjson|parquet|np[yz]|pkl|h5|sqlite3?|db|dat|gz|zst|zip)"
)
_LFS_POINTER = b"version https://git-lfs"
_MOST_SCRIPTS, _LARGEST_SCRIPT_BYTES = 50, 1 << 18


def protect_named_files(
    repository: Repository, checkout: Checkout, files: Sequence[str], opened: Container[str]
) -> tuple[Repository, list[str]]:
    """Also return the holdout's inputs that are not `opened` to all steps, as absolute paths."""
    folder, known = repository.folder, set(files)
    named: dict[str, set[str]] = {}
    for name, command in repository.commands.items():
        named[name] = commands.named_paths(command, folder)
        if name not in _PREPARING:
            named[name] |= commands.matched_files(command, files)

    protected: dict[str, str] = {}
    by_default: dict[str, str] = {}
    # The benchmark goes first, since a direct model is shown the scripts that are marked as its.
    for name in sorted(named, key=lambda each: each != "bench"):
        reasons = by_default if name in _PREPARING else protected
        for path in sorted(named[name]):
            if path in known:
                reasons.setdefault(path, name)
            elif not os.path.lexists(f"{folder}/{path}"):
                reasons.setdefault(path, "module")
    for path in checkout.submodules:
        if path.startswith(checkout.subfolder):
            protected[path.removeprefix(checkout.subfolder)] = "submodule"

    hidden = [path for path in _holdout_inputs(named, folder, known) if path not in opened]
    sealed = [os.path.relpath(p, folder) for p in hidden if p.startswith(f"{checkout.top}/")]
    protected |= {f"{p}/": "holdout_bench" for p in sealed if os.path.isdir(f"{folder}/{p}")}
    found = {"protected": protected, "protected_by_default": by_default, "sealed": sealed}
    return repository.model_copy(update=found), hidden


def _holdout_inputs(
    named: Mapping[str, set[str]], folder: str, files: Collection[str]
) -> list[str]:
    """Return what only its command names, unless that is a program or a folder of code."""
    others = {path for name, paths in named.items() if name != "holdout_bench" for path in paths}
    needed = [Path(os.path.normpath(f"{folder}/{path}")) for path in (".", *others)]

    def is_input(path: str, whole: str) -> bool:
        if whole.startswith(_SYSTEM) or whole.count("/") < 2:
            return False
        if not os.path.isdir(whole):
            return os.path.isfile(whole) and (path in files or not os.access(whole, os.X_OK))
        inside = (file for file in files if file.startswith(f"{path}/"))
        if any(is_source(file) and not is_test(file) for file in inside):
            return False
        is_needed = any(each.is_relative_to(whole) for each in needed)
        return not is_needed and (is_test(path) or not has_any(whole, *MARKS_OF_A_TOOL, "Makefile"))

    own = named.get("holdout_bench", set()) - others
    paths = {path: os.path.normpath(f"{folder}/{path}") for path in own}
    return sorted(whole for path, whole in paths.items() if is_input(path, whole))


def data_files(editable: Sequence[str], protected: Iterable[str], folder: str) -> set[str]:
    """Return what looks like data, what the commands' scripts name, and Git LFS pointers."""
    scripts = "\n".join(decode(_start_of(f"{folder}/{p}")) for p in list(protected)[:_MOST_SCRIPTS])
    named = set(re.findall(r"[\w.+-]+\.\w+", scripts))
    return {
        path
        for path in editable
        if not (is_source(path) or path == PARAMS)
        and (
            _DATA.fullmatch(path)
            or os.path.basename(path) in named
            or _start_of(f"{folder}/{path}", len(_LFS_POINTER)) == _LFS_POINTER
        )
    }


def _start_of(path: str, most: int = _LARGEST_SCRIPT_BYTES) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(most)
    return b""
