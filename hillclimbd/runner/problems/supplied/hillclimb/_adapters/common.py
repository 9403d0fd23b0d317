"""Shared by the adapters: running an evaluator in a copy of its folder, and writing the result."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from .. import _json_bytes

_STAND_INS = Path(__file__).with_name("stand_ins")
# Beyond these, the rest of each subfolder is linked to instead of copied, and is read-only.
_MAX_COPIED_ENTRIES = 200
_MAX_COPIED_BYTES = 1 << 20
_KEPT_ERROR_BYTES = 3000
# The search ranks a result with more of these behind any with fewer.
_STAGES_SKIPPED = "stages_skipped"
_RESERVED = ("score", "split", "report", "instances", _STAGES_SKIPPED)
_finishing = threading.Lock()


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("evaluator", type=Path)
    parser.add_argument("--above", type=int, help="how many parent folders to recreate")
    parser.add_argument("--depth", type=int, default=0, help="of the evaluator in its problem")
    parser.add_argument("--repository", action="store_true", help="the folder is the top of one")
    parser.add_argument("--function")
    parser.add_argument("--metric")
    # It has no effect, but the stored commands of earlier runs have it.
    parser.add_argument("--lower", action="store_true", help=argparse.SUPPRESS)
    return parser


def solution() -> str:
    return os.environ["HILLCLIMB_SOLUTION"]


def scratch() -> Path:
    """Return a new temporary folder, which is removed with the step's TMPDIR."""
    return Path(tempfile.mkdtemp())


def enter_copy(arguments: argparse.Namespace, package: str | None = None) -> Path:
    """Go to a writable copy of the problem's folder, and return the evaluator in it.

    Unless the runtime has `package`, a stand-in for it can be imported from now on.
    """
    evaluator: Path = arguments.evaluator
    folder, copy = evaluator.parents[arguments.depth], scratch()
    for inner in reversed([folder, *folder.parents][: arguments.above]):
        for sibling in set(inner.parent.iterdir()) - {inner}:
            (copy / sibling.name).symlink_to(sibling)
        copy /= inner.name
        copy.mkdir()
    for entry in folder.iterdir():
        _mirror(entry, copy / entry.name, _MAX_COPIED_ENTRIES)
    if arguments.repository:
        _mark_as_repository(copy)
    evaluator = copy / evaluator.relative_to(folder)
    os.chdir(copy)
    # Its users work in an activated environment, where `python` has their packages.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    added = list(dict.fromkeys([str(evaluator.parent), str(copy)]))
    if package and not importlib.util.find_spec(package):
        added.append(str(_STAND_INS))
    sys.path[:0] = added
    os.environ["PYTHONPATH"] = os.pathsep.join([*added, os.environ["PYTHONPATH"]])
    # Those tools are often started from a folder above, whose packages can then be imported.
    sys.path += map(str, list(copy.parents)[: arguments.above])
    return evaluator


def _mark_as_repository(folder: Path) -> None:
    """A snapshot has no history, but an evaluator may find its root by `.git`."""
    for name in "objects", "refs":
        (folder / ".git" / name).mkdir(parents=True)
    (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")


def import_evaluator(path: Path, name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        no_score(f"{path.name} cannot be imported: {error!r}")


def function_of(evaluator: ModuleType, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(evaluator, name, None)
    if not callable(function):
        file = os.path.basename(evaluator.__file__ or "")
        no_score(f"{file} has no function {name}. Name one with --evaluator FILE:FUNCTION")
    return function


def _mirror(entry: Path, copy: Path, room: int) -> int:
    """Copy up to `room` small entries and link to the rest. Return the room that is left."""
    linked = entry.is_symlink() or room <= 0
    if linked or (entry.is_file() and entry.stat().st_size > _MAX_COPIED_BYTES):
        copy.symlink_to(entry)
    elif entry.is_dir():
        copy.mkdir()
        for inner in sorted(entry.iterdir()):
            room = _mirror(inner, copy / inner.name, room)
    else:
        shutil.copy(entry, copy)
    return room - 1


def run_script(script: Path, *arguments: object) -> tuple[str | None, str]:
    """Return how the script failed, if it did, and the end of its standard error."""
    command = [sys.executable, str(script), *map(str, arguments)]
    # Not a pipe, which a process that the script leaves behind would keep open.
    with tempfile.TemporaryFile() as errors:
        code = subprocess.run(command, stderr=errors, check=False).returncode
        size = errors.tell()
        errors.seek(0)
        shutil.copyfileobj(errors, sys.stderr.buffer)
        errors.seek(max(size - _KEPT_ERROR_BYTES, 0))
        said = errors.read().decode(errors="replace").strip()
    ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    return (f"{script.name} {ending}" if code else None), said


def read_object(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(document := _json_bytes.loads(path.read_bytes()), dict):
            return document
    return None


def number(value: object) -> float | None:
    """NumPy's scalars and quoted numbers count. Truth values do not."""
    if type(value).__name__.startswith("bool"):
        return None
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError, RuntimeError):  # The last is PyTorch's.
        return None


def truth(value: object) -> bool | None:
    """NumPy's and quoted truth values count. Numbers do not."""
    if type(value).__name__.startswith("bool"):
        return bool(value)
    return {"true": True, "false": False}.get(value.lower()) if isinstance(value, str) else None


def numbers(metrics: Mapping[Any, object]) -> dict[str, float]:
    converted = {str(name): number(value) for name, value in metrics.items()}
    return {name: value for name, value in converted.items() if value is not None}


def labelled(texts: Mapping[Any, object]) -> str:
    readable = {
        k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in texts.items()
    }
    return "\n".join(f"{label}: {text}" for label, text in readable.items() if str(text))


def score(
    metric: str, metrics: Mapping[str, float], report: str, stages_skipped: float = 0
) -> NoReturn:
    if metric not in metrics:
        given = ", ".join(metrics) or "no number"
        advice = "Name the one that counts with --set metric=NAME"
        no_score(f"the evaluator gave no {metric}, but {given}. {advice}")
    others = {k: v for k, v in metrics.items() if k != metric and k not in _RESERVED}
    # It comes first, since only so many metrics are kept.
    skipped = {_STAGES_SKIPPED: stages_skipped} if stages_skipped else {}
    _finish({**skipped, **others, "score": metrics[metric], "report": report})


def reject(error: str, report: str, cause: str = "rejected") -> NoReturn:
    """End with the result that the candidate has failed."""
    _finish({"score": None, "error": error, "report": report, "cause": cause})


def no_score(error: str) -> NoReturn:
    """End with the result that the evaluator broke its contract."""
    _finish({"error": error})


def _finish(result: dict[str, Any]) -> NoReturn:
    _finishing.acquire()  # A stage may end just as its timer does.
    Path(os.environ["HILLCLIMB_RESULT"]).write_text(json.dumps({**result, "split": "validation"}))
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(0)  # Evaluators leave threads behind when they time a program out.
