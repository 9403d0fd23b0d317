"""The files that make a candidate."""

import hashlib
import os
import re
from pathlib import Path

from hillclimb_client.protocol import is_companion
from hillclimbd.model.documents import decode
from hillclimbd.process.files import Unusable, read_regular

SOLUTION = "solution.py"
PARAMS = "params.json"

MAX_CODE_BYTES = 1 << 23
_MAX_CODE_FILES = 64
_MAX_LISTED_BYTES = 400_000

Code = dict[str, bytes]


def companions(folder: Path) -> list[str]:
    """Return the names of the files that go with a solution in this folder."""
    names = os.listdir(folder) if folder.is_dir() else []
    return sorted(name for name in names if is_companion(name) and name.isprintable())


def read_code(folder: Path) -> Code:
    """Return the files that make a candidate. Whatever else lies in its folder is not scored."""
    others = companions(folder)
    if len(others) > _MAX_CODE_FILES:
        raise Unusable(f"there are more than {_MAX_CODE_FILES} candidate_*.py files")
    return {name: read_regular(folder / name, MAX_CODE_BYTES) for name in (SOLUTION, *others)}


def write_code(folder: Path, code: Code) -> None:
    for name, content in code.items():
        (folder / name).write_bytes(content)


def digest(code: Code) -> str:
    hashed = hashlib.sha256()
    for name, content in code.items():
        hashed.update(b"%b\0%d\0%b" % (name.encode(), len(content), content))
    return hashed.hexdigest()


def size(code: Code) -> int:
    return sum(map(len, code.values()))


def listing(code: Code) -> str:
    """Show the files in a prompt, for agents that only turn a prompt into a program."""
    sections = []
    for name, content in code.items():
        if len(content) > _MAX_LISTED_BYTES:
            sections.append(f"## {name}\n\nToo long to show here; read it in the folder.\n")
            continue
        text = decode(content).rstrip()
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
        language = "python" if name.endswith(".py") else "json"
        sections.append(f"## {name}\n\n{fence}{language}\n{text}\n{fence}\n")
    return "\n".join(["\n# The files\n", *sections]) if sections else ""
