"""Scores a candidate with the `evaluate` that a caller of `Client.climb` has sent."""

from __future__ import annotations

import json
import math
import os
import pickle
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from . import common


def main() -> None:
    problem, solution = Path(sys.argv[1]).absolute(), os.path.abspath(common.solution())
    caller = json.loads((problem / "caller.json").read_bytes())
    # `evaluate` finds the modules and the files that it found where it was written.
    sys.path[:] = [*caller["path"], *sys.path]
    if os.path.isdir(caller["folder"]):
        os.chdir(caller["folder"])
    try:
        with (problem / "evaluate.pickle").open("rb") as file:
            evaluate, names = pickle.load(file)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        common.no_score(f"`evaluate` cannot be loaded in another process: {error!r}")
    # `multiprocessing` looks for the caller's functions there.
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script).update({**(names or {}), **getattr(evaluate, "__globals__", {})})
    try:
        given = solution if names is None else _function(solution, caller["function"], names)
        result = evaluate(given)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        common.no_score(f"`evaluate` raised {error!r:.1000}")
    stated = dict(result) if isinstance(result, dict) else {"score": result}
    if (score := common.number(stated.get("score"))) is not None and math.isfinite(score):
        stated["score"] = score
    elif not stated.get("error"):
        # For the function as it was given, this ends the run before anything is spent.
        wanted = 'a finite number, or a dict with one as "score"'
        common.no_score(f"`evaluate` returned {result!r:.200}. It should return {wanted}")
    try:
        # A report reaches agents only if its split is `validation`.
        text = json.dumps({**stated, "split": "validation"}, default=_plain)
    except (TypeError, ValueError) as error:
        common.no_score(f"what `evaluate` returned is not JSON: {error}")
    Path(os.environ["HILLCLIMB_RESULT"]).write_text(text)


def _function(path: str, name: str, names: dict[str, Any]) -> Any:
    module = sys.modules["solution"] = ModuleType("solution")
    vars(module).update(names, __file__=path)
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return getattr(module, name)


def _plain(value: Any) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    return repr(value) if (number := common.number(value)) is None else number


if __name__ == "__main__":
    main()
