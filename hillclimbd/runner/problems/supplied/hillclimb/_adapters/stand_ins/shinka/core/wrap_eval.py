"""Calls a program's experiment several times, and writes the two files of the contract."""

from __future__ import annotations

import importlib.util
import json
import math
import statistics
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any


def run_shinka_eval(
    program_path: str,
    results_dir: str,
    experiment_fn_name: str,
    num_runs: int,
    get_experiment_kwargs: Callable[[int], dict[str, Any]] | None = None,
    aggregate_metrics_fn: Callable[[list[Any]], dict[str, Any]] | None = None,
    validate_fn: Callable[[Any], tuple[bool, str | None]] | None = None,
    default_metrics_on_error: dict[str, Any] | None = None,
    **_ways_to_save_time: Any,
) -> tuple[dict[str, Any], bool, str | None]:
    """Return the metrics, whether the program is correct, and the first error.

    Every run is made, one after the other: there are no workers and no early stop.
    """
    errors: list[str] = []
    try:
        experiment = getattr(load_program(program_path), experiment_fn_name)
        results, seconds = [], []
        for index in range(num_runs):
            options = get_experiment_kwargs(index) if get_experiment_kwargs else {"seed": index + 1}
            began = time.perf_counter()
            results.append(experiment(**options))
            seconds.append(time.perf_counter() - began)
            valid, message = validate_fn(results[-1]) if validate_fn else (True, None)
            if not valid:
                errors.append(f"Validation failed: {message}")
        metrics = aggregate_metrics_fn(results) if aggregate_metrics_fn else {}
        metrics["execution_time_mean"] = statistics.fmean(seconds or [0.0])
        metrics["execution_time_std"] = statistics.pstdev(seconds or [0.0])
        metrics["num_valid_runs"], metrics["num_invalid_runs"] = num_runs - len(errors), len(errors)
        if not math.isfinite(metrics.get("combined_score", 0.0)):
            errors.append("combined_score is not finite")
    except (Exception, SystemExit) as error:  # noqa: BLE001
        traceback.print_exc()
        errors.append(f"{type(error).__name__}: {error}{_place(error, program_path)}")
        metrics = {"combined_score": 0.0, **(default_metrics_on_error or {})}
    metrics.pop("extra_data", None)

    first_error = errors[0] if errors else None
    save_json_results(results_dir, metrics, not errors, first_error)
    return metrics, not errors, first_error


def save_json_results(
    results_dir: str, metrics: dict[str, Any], correct: bool, error: str | None = None
) -> None:
    Path(results_dir).mkdir(parents=True, exist_ok=True)
    for name, content in ("metrics", metrics), ("correct", {"correct": correct, "error": error}):
        Path(results_dir, f"{name}.json").write_text(json.dumps(content, indent=2, default=_plain))


def load_program(path: str) -> object:
    spec = importlib.util.spec_from_file_location("program", path)
    if not (spec and spec.loader):
        raise ImportError(f"{path} is not Python")
    # It stays out of `sys.modules`, as in ShinkaEvolve. So joblib sends the program's functions to
    # its workers by value, and not by a name that they could not import.
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _place(error: BaseException, program_path: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == program_path]
    return f" (line {own[-1].lineno})" if own else ""


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
