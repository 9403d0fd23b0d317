"""Finding which environment variables a problem's own files and commands name."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from hillclimb_client.protocol.locations import PROJECT_FILE
from hillclimbd.model.problem import Problem
from hillclimbd.model.text_encoding import decode

_MAX_FOLDERS = 300
_MAX_ENTRIES = 20_000
_MAX_ENTRIES_PER_FOLDER = 2000
_MAX_FILES = 2000
_MAX_FILE_BYTES = 1 << 18
_MAX_TOTAL_BYTES = 1 << 23

# Hidden files such as `.env`, settings, other people's packages, and the output of earlier runs,
# which holds what candidates wrote.
_SKIPPED = re.compile(
    rf"\..*|.*\.env|{re.escape(PROJECT_FILE)}|__pycache__|node_modules|site-packages"
    r"|runs|summit|openevolve_output.*|.*\.(csv|tsv|jsonl|log|html)"
)
# These are read first, so that a folder full of data cannot use up the limits.
_SOURCE = re.compile(
    r".*\.(py|sh|bash|c|cc|cpp|cu|h|hpp|rs|go|java|js|ts|jl|[rR]|rb|pl|mk|ya?ml|toml)|Makefile"
)
_PROSE = (".md", ".rst", ".txt")
_REFERENCE = re.compile(r"\$\{?(\w+)")
# In OpenEvolve's configuration. That key is for the model, not for the evaluator.
_MODEL_KEY = re.compile(r"""api_key["']?: *["']?\$\{\w+\}""")


def named_variables(
    problem: Problem, roots: list[Path], runs_dir: Path, names: Iterable[str]
) -> list[str]:
    """Return those of `names` that the problem uses. Its folder is the first of `roots`.

    Each language reads variables in its own way, so any use of the whole word counts. In prose,
    only `$NAME` does.
    """
    words = [word for command in problem.commands for word in command]
    scripts = [roots[0] / name for name in problem.command_files]
    found = islice(_files(roots, runs_dir.resolve()), _MAX_ENTRIES)
    listed = sorted(found, key=lambda path: not _SOURCE.fullmatch(path.name))
    text = "\n".join([*words, *_texts(dict.fromkeys([*scripts, *listed]))])
    return sorted(
        name for name in names if name in text and re.search(rf"\b{re.escape(name)}\b", text)
    )


def _files(roots: list[Path], runs_dir: Path) -> Iterator[Path]:
    """Yield the files nearest to the top first. Links are followed, but not to the runs."""
    yield from filter(os.path.isfile, roots)
    pending = deque(roots)
    for _ in range(_MAX_FOLDERS):
        if not pending:
            return
        if os.path.realpath(folder := pending.popleft()) == str(runs_dir):
            continue
        with suppress(OSError), os.scandir(folder) as listing:
            entries = islice(listing, _MAX_ENTRIES_PER_FOLDER)
            for entry in sorted(entries, key=lambda each: each.name):
                if _SKIPPED.fullmatch(entry.name):
                    continue
                if os.path.isdir(entry):
                    pending.append(Path(entry))
                else:
                    yield Path(entry)


def _texts(paths: Iterable[Path]) -> Iterator[str]:
    left = _MAX_TOTAL_BYTES
    for path in islice(filter(os.path.isfile, paths), _MAX_FILES):
        with suppress(OSError), path.open("rb") as file:
            raw = file.read(min(left, _MAX_FILE_BYTES))
            left -= len(raw)
            text = decode(raw)
            if path.suffix in _PROSE and path.name != "CMakeLists.txt":
                yield " ".join(_REFERENCE.findall(text))
            elif "\0" not in text:
                yield _MODEL_KEY.sub("", text)
        if not left:
            return
