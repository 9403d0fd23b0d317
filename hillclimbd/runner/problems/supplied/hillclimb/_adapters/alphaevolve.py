"""Runs an AlphaEvolve evaluator: a script for its command line, or a function for its client."""

from __future__ import annotations

import asyncio
import inspect
import re
import shutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import common, failures

# What AlphaEvolve gives a failure, and some evaluators write themselves.
_FAILURE = -1e12
# What its scoring helpers give one.
_HARD_PENALTY = -1e9
_RESOURCE_NAME = "alphaEvolveExperiments/hillclimb/alphaEvolvePrograms/candidate"


def _entries(output: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = output.get(key)
    listed = listed.get(key) if isinstance(listed, dict) else listed  # As its API nests them.
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _run_script(evaluator: Path, by_file: bool) -> tuple[dict[str, Any], str | None]:
    """Return its output, which counts whatever the exit code, and how it failed."""
    program, path = Path("initial_program.py").absolute(), common.scratch() / "output.json"
    program.unlink(missing_ok=True)
    shutil.copyfile(common.solution(), program)
    where = ("--input-program-file", program) if by_file else ("--program-dir", program.parent)
    failure, _ = common.run_script(evaluator, "--output-file", path, *where)
    return common.read_object(path) or {}, failure


def _call(function: Callable[..., Any], name: str, path: str) -> tuple[dict[str, Any], str | None]:
    """Return what the function makes of the candidate, and how it failed if that is no score."""
    code = Path(common.solution()).read_text(encoding="utf-8", errors="replace")
    files = [{"path": path, "content": code}]
    try:
        output = function({"name": _RESOURCE_NAME, "content": {"files": files}})
        output = asyncio.run(output) if inspect.iscoroutine(output) else output
    except BaseException as error:  # noqa: BLE001
        traceback.print_exc()
        return {}, f"{name} raised {error!r}"
    output = output.model_dump() if hasattr(output, "model_dump") else output
    if not isinstance(output, dict):
        common.no_score(f"{name} returned {type(output).__name__}, not a dict")
    if "scores" not in output:  # Its client takes that for a dict of metrics.
        metrics = {k: v for k, v in output.items() if v is None or common.number(v) is not None}
        output = {**output, "scores": [{"metric": k, "score": v} for k, v in metrics.items()]}
    return output, f"{name} gave it no score"


def _module(evaluator: Path, depth: int) -> str:
    """Experiments are started with `python -m`, so relative imports work."""
    top = evaluator.parents[depth]
    if not depth and re.search(rb"(?m)^\s*from \.", evaluator.read_bytes()):
        sys.path.append(str(top := top.parent))
    return ".".join(evaluator.relative_to(top).with_suffix("").parts)


def _is_failure(score: object) -> bool:
    value = common.number(score)
    return value is None or value <= _FAILURE or value == _HARD_PENALTY


def main() -> None:
    parser = common.argument_parser()
    parser.add_argument("--by-file", action="store_true")
    parser.add_argument("--path", help="what the function is told the program's file is called")
    arguments = parser.parse_args()
    evaluator = common.enter_copy(arguments, "alpha_evolve")
    if arguments.function:
        module = common.import_evaluator(evaluator, _module(evaluator, arguments.depth))
        function = common.function_of(module, arguments.function)
        output, failure = _call(function, arguments.function, arguments.path)
    else:
        output, failure = _run_script(evaluator, arguments.by_file)

    scores = {str(e.get("metric", "score")): e.get("score") for e in _entries(output, "scores")}
    scores = scores or {key: output[key] for key in ("score",) if key in output}
    insights = _entries(output, "insights")
    report = "\n".join(f"{each.get('label', 'insight')}: {each.get('text')}" for each in insights)
    if not scores and failure:
        common.reject(failure, report)
    metric, numbers = arguments.metric or next(iter(scores), "score"), common.numbers(scores)
    # A failure may be reported under one metric alone.
    if scores and all(map(_is_failure, [scores[metric]] if metric in scores else scores.values())):
        first = report.partition("\n")[0]
        common.reject("the evaluator gave it no score" + (f" ({first})" if first else ""), report)
    others = output["metrics"] if isinstance(output.get("metrics"), dict) else {}
    entries = [*output.items(), *scores.items(), *others.items()]
    entries += [(each.get("label", ""), each.get("text")) for each in insights]
    if reported := failures.reported(entries, metric, numbers.get(metric)):
        common.reject(reported, report)
    if not scores:
        common.no_score(f"{evaluator.name} wrote no JSON with score or scores to --output-file")
    common.score(metric, numbers, report)


if __name__ == "__main__":
    main()
