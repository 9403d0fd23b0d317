"""The files that make a candidate."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hillclimb_client.protocol.version import is_companion
from hillclimbd.model.documents import decode, truncate
from hillclimbd.model.outcomes import Written
from hillclimbd.model.params import Values
from hillclimbd.runner.problems.supplied.hillclimb import spaces
from hillclimbd.runner.problems.supplied.hillclimb.spaces import params_file
from hillclimbd.runner.sandbox.untrusted_files import Unusable, read_regular

PARAMS = spaces.PARAMS_FILE

MAX_CODE_BYTES = 1 << 23
_MAX_COMPANIONS = 64

Code = dict[str, bytes]


def companions(folder: Path) -> list[str]:
    """Return the names of the files that go with a solution in this folder."""
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(name for name in names if is_companion(name) and name.isprintable())


def read_code(folder: Path, solution: Sequence[str]) -> Code:
    """Return the files that make a candidate. Whatever else lies in its folder is not scored."""
    others = companions(folder)
    if len(others) > _MAX_COMPANIONS:
        raise Unusable(f"there are more than {_MAX_COMPANIONS} candidate_*.py files")
    return {name: read_regular(folder / name, MAX_CODE_BYTES) for name in (*solution, *others)}


def write_code(folder: Path, code: Code) -> None:
    for name, content in code.items():
        (folder / name).write_bytes(content)


def describe(code: Code) -> Written:
    hashed = hashlib.sha256()
    for name, content in code.items():
        if name != PARAMS:
            hashed.update(b"%b\0%d\0%b" % (name.encode(), len(content), content))
    found: dict[str, object] = {
        "digest": hashed.hexdigest(),
        "code_bytes": sum(map(len, code.values())),
    }
    try:
        found["params"] = _declared(code) if PARAMS in code else None
    except spaces.ParamsError as error:
        found["params_error"] = str(error)
    return Written.model_validate(found)


def with_values(code: Code, values: Values | None, key: Literal["value", "default"]) -> Code:
    """Set each parameter's `value`, for a trial, or its `default`, for a child."""
    if values is None:
        # An invalid declaration is kept from a trial, which then uses the defaults in the code.
        return {name: each for name, each in code.items() if name != PARAMS or key == "default"}
    entries = (
        f'  "{name}": {json.dumps(entry | {key: values[name]})}'
        for name, entry in _declared(code).items()
    )
    return code | {PARAMS: ("{\n" + ",\n".join(entries) + "\n}\n").encode()}


def listing(code: Code, most_bytes: int) -> list[dict[str, object]]:
    """Return the files as a prompt's template takes them."""
    whole = {name: decode(content).rstrip() for name, content in code.items()}
    shown = {name: truncate(text, most_bytes).rstrip() for name, text in whole.items()}
    return [{"name": n, "text": text, "truncated": text != whole[n]} for n, text in shown.items()]


def _declared(code: Code) -> dict[str, dict[str, object]]:
    return params_file.parse(decode(code[PARAMS]).encode())
