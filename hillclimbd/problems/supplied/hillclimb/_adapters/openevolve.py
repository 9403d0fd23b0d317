"""Calls an OpenEvolve evaluator, stage by stage if it has stages."""

from __future__ import annotations

import functools
import importlib
import json
import statistics
import traceback
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NoReturn

from . import common

_FITNESS = "combined_score"


class _Outcome:
    """What the stages have returned so far. A later one overwrites an earlier one."""

    def __init__(self) -> None:
        self.metrics: dict[str, Any] = {}
        self.artifacts: dict[str, Any] = {}

    def add(self, stage: Callable[[str], Any]) -> None:
        returned = stage(common.solution())
        metrics = getattr(returned, "metrics", returned)
        if not isinstance(metrics, Mapping):
            kind = type(returned).__name__
            common.give_up(f"the evaluator returned {kind}, not a dict or an EvaluationResult")
        self.metrics.update(metrics)
        self.artifacts.update(getattr(returned, "artifacts", None) or {})

    def passes(self, threshold: float) -> bool:
        """The gates are the evaluator's own, so they take a mean where OpenEvolve does."""
        numbers = common.numbers(self.metrics)
        numbers.pop("error", None)
        fitness = [numbers[_FITNESS]] if _FITNESS in numbers else list(numbers.values())
        return bool(fitness) and statistics.fmean(fitness) >= threshold

    def conclude(self, metric: str, cut_short: str | None) -> NoReturn:
        numbers = common.numbers(self.metrics)
        texts = {name: value for name, value in self.metrics.items() if name not in numbers}
        report = common.labelled({"cascade": cut_short or "", **texts, **self.artifacts})
        # Evaluators report a failure as an error beside a score of zero.
        if (error := texts.get("error")) and not numbers.get(metric):
            common.reject(f"the evaluator says: {error}", report)
        if cut_short and metric not in numbers:
            common.reject(cut_short, report)
        common.score(metric, numbers, report)


def _later_stages(evaluator: ModuleType, gates: list[float], outcome: _Outcome) -> str | None:
    """Return why a stage did not count, if one did not."""
    for number, gate in zip((2, 3), gates):
        if not (stage := getattr(evaluator, f"evaluate_stage{number}", None)):
            break
        if not outcome.passes(gate):
            return f"it did not reach {gate:g}, which stage {number} requires"
        try:
            outcome.add(stage)
        except Exception as error:  # noqa: BLE001
            traceback.print_exc()
            return f"stage {number} raised {error!r}"
    return None


def main() -> None:
    parser = common.argument_parser()
    parser.add_argument("--gates", type=json.loads, help="null turns the cascade off")
    parser.add_argument("--keywords", type=json.loads, default={}, help="for evaluate")
    arguments = parser.parse_args()
    path = common.move_in(arguments, "openevolve")
    try:
        evaluator = importlib.import_module(path.stem)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        common.give_up(f"{path.name} cannot be imported: {error!r}")
    staged = arguments.gates is not None and hasattr(evaluator, "evaluate_stage1")
    if not (first := getattr(evaluator, "evaluate_stage1" if staged else "evaluate", None)):
        common.give_up(f"{path.name} has no function evaluate(program_path)")
    outcome = _Outcome()
    try:
        outcome.add(first if staged else functools.partial(first, **arguments.keywords))
    except (Exception, SystemExit) as error:  # noqa: BLE001
        traceback.print_exc()
        common.reject(f"the evaluation raised {error!r}", "")
    cut_short = _later_stages(evaluator, arguments.gates, outcome) if staged else None
    if cut_short and arguments.lower:  # A stage that is left out would then pass for a gain.
        common.reject(cut_short, "")
    outcome.conclude(arguments.metric or _FITNESS, cut_short)


if __name__ == "__main__":
    main()
