"""Calls an OpenEvolve evaluator, stage by stage if it has stages."""

from __future__ import annotations

import functools
import json
import statistics
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NoReturn

from . import common, failures

_FITNESS = "combined_score"
# A stage that gives no value of the metric leaves an earlier stage's in place. Such a candidate
# belongs behind those that the stage scored, and ahead of those that did not reach it.
_UNSCORED_STAGE = 0.5

_Stage = Callable[[str], Any]


class _Outcome:
    """What the stages have returned so far. A later one overwrites an earlier one."""

    def __init__(self, metric: str, stage_limit_s: float | None) -> None:
        self._metric = metric
        self._stage_limit_s = stage_limit_s
        self._metrics: dict[str, Any] = {}
        self._artifacts: dict[str, Any] = {}
        self._score_is_inherited = False

    def add(self, name: str, stage: _Stage) -> None:
        """Run a stage. If it fails, so does the candidate, whatever earlier stages gave."""
        try:
            with self._time_limit(name):
                returned = stage(common.solution())
            artifacts = dict(getattr(returned, "artifacts", None) or {})
        except BaseException as error:  # noqa: BLE001
            traceback.print_exc()
            common.reject(f"{name} raised {error!r}", self._report())
        metrics = getattr(returned, "metrics", returned)
        if not isinstance(metrics, Mapping):
            kind = type(metrics).__name__
            common.no_score(f"{name} returned {kind}, not a dict or an EvaluationResult")
        self._metrics.update(metrics)
        self._artifacts.update(artifacts)
        self._score_is_inherited = self._metric not in metrics

        score = common.number(metrics.get(self._metric))
        entries = [*metrics.items(), *artifacts.items()]
        if failure := failures.reported(entries, self._metric, score):
            common.reject(failure, self._report())
        # An `error` and nothing else is how OpenEvolve itself records a failure.
        if score is None and (self._metric in metrics or set(metrics) <= {"error"}):
            common.reject(f"{name} gave no score, but {dict(metrics)!r:.200}", self._report())

    @contextmanager
    def _time_limit(self, name: str) -> Iterator[None]:
        """A thread keeps the time, because evaluators use SIGALRM themselves."""
        if not (limit_s := self._stage_limit_s):
            yield
            return
        error = f"{name} hit its timeout of {limit_s:g}s"
        time_out = functools.partial(common.reject, error, self._report(), "timeout")
        timer, began = threading.Timer(limit_s, time_out), time.monotonic()
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
        if time.monotonic() - began > limit_s:  # Native code can keep the timer from running.
            time_out()

    def passes(self, threshold: float) -> bool:
        """Apply a cascade threshold as OpenEvolve does: to the fitness, or else to the mean."""
        flags = {name: value for name, value in self._metrics.items() if isinstance(value, bool)}
        numbers = {**common.numbers(self._metrics), **flags}
        numbers.pop("error", None)
        fitness = [numbers[_FITNESS]] if _FITNESS in numbers else list(numbers.values())
        return bool(fitness) and statistics.fmean(fitness) >= threshold

    def conclude(self, skipped: float = 0, why: str = "") -> NoReturn:
        numbers = common.numbers(self._metrics)
        if skipped and self._metric not in numbers:
            common.reject(why, self._report(why))
        if self._score_is_inherited:
            skipped += _UNSCORED_STAGE
            remark = f"the last stage that ran gave no {self._metric}, so an earlier one's counts"
            why = f"{why}; {remark}" if why else remark
        common.score(self._metric, numbers, self._report(why), skipped)

    def _report(self, cascade: str = "") -> str:
        texts = {k: v for k, v in self._metrics.items() if common.number(v) is None}
        return common.labelled({"cascade": cascade, **texts, **self._artifacts})


def _run_cascade(evaluator: ModuleType, gates: list[float], outcome: _Outcome) -> NoReturn:
    later: list[tuple[int, float, _Stage]] = []
    for number, gate in zip((2, 3), gates):
        if not (stage := getattr(evaluator, f"evaluate_stage{number}", None)):
            break
        later.append((number, gate, stage))
    outcome.add("stage 1", evaluator.evaluate_stage1)
    for done, (number, gate, stage) in enumerate(later):
        if not outcome.passes(gate):
            why = f"it did not reach {gate:g}, which stage {number} requires"
            outcome.conclude(len(later) - done, why)
        outcome.add(f"stage {number}", stage)
    outcome.conclude()


def main() -> None:
    parser = common.argument_parser()
    parser.add_argument("--gates", type=json.loads, help="null turns the cascade off")
    parser.add_argument("--keywords", type=json.loads, default={}, help="for evaluate")
    parser.add_argument("--stage-limit", type=float, help="in seconds")
    arguments = parser.parse_args()
    path = common.enter_copy(arguments, "openevolve")
    evaluator = common.import_evaluator(path, path.stem)
    outcome = _Outcome(arguments.metric or _FITNESS, arguments.stage_limit)
    if arguments.gates is not None and hasattr(evaluator, "evaluate_stage1"):
        _run_cascade(evaluator, arguments.gates, outcome)
    evaluate = common.function_of(evaluator, arguments.function or "evaluate")
    outcome.add("the evaluation", functools.partial(evaluate, **arguments.keywords))
    outcome.conclude()


if __name__ == "__main__":
    main()
