"""The folder of a problem whose verifier calls the caller's `evaluate`."""

import fcntl
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hillclimb_client.functions.pickling import pickled
from hillclimb_client.functions.source import describe, read_function, source_of
from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.locations import xdg_folder
from hillclimb_client.protocol.wording import dotted

# Those of a caller's settings that belong in `problem.yaml`.
_PROBLEM_KEYS = ("metric", "time_limit_s", "allow_network", "evaluation", "report")
_VERIFIER = """\
#!/bin/sh
exec "$HILLCLIMB_PYTHON" -m hillclimb._adapters.function problem
"""


class FunctionProblem(NamedTuple):
    name: str
    files: dict[str, bytes]
    settings: dict[str, Any]

    @classmethod
    def of(
        cls,
        program: Callable[..., Any] | str,
        evaluate: Callable[[Any], Any],
        higher_is_better: bool,
        description: str | None,
        settings: Mapping[str, Any],
    ) -> "FunctionProblem":
        if not callable(evaluate):
            raise InvalidArgument(f"evaluate should be a function, not {evaluate!r:.80}.")
        function = None if isinstance(program, str) else read_function(program)
        name = function.name if function else "program"
        stated: dict[str, Any] = {"metric": "score", "higher_is_better": higher_is_better}
        path = list(dict.fromkeys(map(os.path.abspath, sys.path)))
        # Landlock lets a step list, and so import from, only the folders that are named here.
        added = ":".join(
            p for p in path if not p.startswith((f"{sys.prefix}/", f"{sys.base_prefix}/"))
        )
        own = {"paths.runtime_python": sys.executable, "env.PYTHONPATH": added}
        for key, value in dotted(settings):
            block, _, inner = key.partition(".")
            if block not in _PROBLEM_KEYS:
                own[key] = value
            elif inner:
                stated.setdefault(block, {})[inner] = value
            else:
                stated[block] = value
        caller = {
            "function": name,
            "folder": os.getcwd(),
            "path": path,
        }
        texts = {
            "problem.yaml": json.dumps(stated | {"baseline": "baseline.py"}, ensure_ascii=False),
            "description.md": description or f"Improve `{name}`, so that it scores better.",
            "contract.md": _contract(name, function.names if function else None, evaluate),
            "baseline.py": function.text if function else str(program),
            "verifier.sh": _VERIFIER,
            "caller.json": json.dumps(caller),
        }
        files = {file: text.encode() for file, text in texts.items()}
        files["evaluate.pickle"] = pickled(evaluate, function.names if function else None)
        return cls(name, files, own)

    @contextmanager
    def locked_folder(self, project: str, environment: Mapping[str, str]) -> Iterator[Path]:
        """One for each name and project. Runs have snapshots, so the next call may reuse it."""
        owner = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
        above = Path(xdg_folder("XDG_DATA_HOME", ".local/share", environment), "functions", owner)
        above.mkdir(0o700, parents=True, exist_ok=True)
        (folder := above / re.sub(r"\W", "_", self.name)).mkdir(exist_ok=True)
        with open(above / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield folder

    def write(self, folder: Path) -> None:
        """A large file is used in place, so one that is as it was must stay untouched."""
        for name, content in self.files.items():
            if not (path := folder / name).exists() or path.read_bytes() != content:
                path.write_bytes(content)

    @property
    def digest(self) -> str:
        hashed = hashlib.sha256(json.dumps(self.settings, default=str).encode())
        for content in self.files.values():
            hashed.update(hashlib.sha256(content).digest())
        return hashed.hexdigest()


def _contract(name: str, names: dict[str, Any] | None, evaluate: object) -> str:
    if names is None:
        parts = ["The verifier passes the path of `solution.py` to the owner's `evaluate`."]
    else:
        parts = [
            f"`solution.py` defines `{name}`, which the verifier passes to the owner's `evaluate`."
            " Keep its name and its signature."
        ]
    if source := source_of(evaluate):
        parts.append(f"````python\n{source:.20000}````")
    if names:
        parts.append("These are defined before `solution.py` runs, with no import:")
        parts += (describe(*each) for each in names.items())
    return "\n\n".join(parts)
