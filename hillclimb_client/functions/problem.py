"""The folder of a problem whose verifier calls the caller's `evaluate`."""

import fcntl
import hashlib
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hillclimb_client.functions.pickling import fingerprint, pickled
from hillclimb_client.functions.source import describe, read_function, source_of
from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.locations import functions_folder
from hillclimb_client.protocol.wording import dotted

# Those of a caller's settings that belong in `problem.yaml`.
_PROBLEM_KEYS = ("metric", "time_limit_s", "allow_network", "evaluation", "report")
_PICKLE = "evaluate.pickle"
_VERIFIER = """\
#!/bin/sh
exec "$HILLCLIMB_PYTHON" -m hillclimb._adapters.function problem
"""


class FunctionProblem(NamedTuple):
    name: str
    files: dict[str, bytes]
    settings: dict[str, Any]
    # Equal when a call is made again.
    digest: str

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
        if isinstance(program, str) and os.path.isfile(program):
            raise InvalidArgument(f"{program} is a file's name. Pass the text that it holds.")
        function = None if isinstance(program, str) else read_function(program)
        name, names = (function.name, function.names) if function else ("program", None)
        stated: dict[str, Any] = {"metric": "score", "higher_is_better": higher_is_better}
        stated |= {"baseline": "baseline.py", "hidden_from_agents": _PICKLE}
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
            "problem.yaml": json.dumps(stated, ensure_ascii=False),
            "description.md": description or f"Improve `{name}`, so that it scores better.",
            "contract.md": _contract(name, names, evaluate),
            "baseline.py": function.text if function else str(program),
            "verifier.sh": _VERIFIER,
            "caller.json": json.dumps(caller),
        }
        files = {file: text.encode() for file, text in texts.items()}
        files[_PICKLE] = pickled(evaluate, function)
        if not function:  # Runs of one problem share their lessons.
            name += "_" + _digest(source_of(evaluate) or str(program), description)[:6]
        return cls(name, files, own, _digest(texts, own, fingerprint(evaluate, names)))

    def write(self, above: Path, in_use: Container[str]) -> Path:
        """Return its folder. An active run may be reading a large file in place."""
        name = re.sub(r"\W", "_", self.name)
        folders = (above.resolve() / (f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
        (folder := next(each for each in folders if str(each) not in in_use)).mkdir(exist_ok=True)
        for name, content in self.files.items():
            if not (path := folder / name).exists() or path.read_bytes() != content:
                path.touch(0o600)
                path.write_bytes(content)
        return folder


@contextmanager
def locked_folder(project: str, environment: Mapping[str, str]) -> Iterator[Path]:
    """It holds a project's problems, and a file for each run that no call has returned yet."""
    (folder := Path(functions_folder(environment), _digest(project))).mkdir(0o700, True, True)
    with open(folder / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:16]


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
