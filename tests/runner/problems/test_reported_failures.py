"""Which of the things that an evaluator returns beside a score mean failure."""

import math

import pytest

from hillclimbd.runner.problems.supplied.hillclimb._adapters.failures import reported

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3\n'
PLACEHOLDERS = [0.0, -1.0, -1e9, -math.inf, math.nan, None]

FAILURES = [
    {"error": "it crashed"},
    {"Error": b"it crashed"},
    {"error": True},
    {"error": ValueError()},
    {"error": ["circles overlap"]},
    {"error": {"message": "circles overlap"}},
    {"error": 0.0, "timeout": True},
    {"timed_out": "True"},
    {"stage2_timeout": True},
    {"error_type": "MissingFunction"},
    {"errorMessage": "no function"},
    {"_error_text": "no function"},
    {"exception": "KeyError"},
    {"traceback": TRACEBACK},
    {"full_traceback": TRACEBACK},
    {"failure_stage": "stage1"},
    {"failure_reason": "wrong shape"},
    {"compile_error": "expected ;"},
    {"Runtime Error": "division by zero"},
    {"Evaluation failure": "no output"},
    {"failed": True},
    {"validity": 0.0},
    {"valid": False},
    {"all_valid": False},
    {"is_feasible": 0},
    {"runs_successfully": 0.0},
    {"compile_success": 0.0},
    {"correct": False},
    {"success": False},
    {"status": "FAILED"},
    {"status": "compile_error"},
]
DOUBTFUL = [
    {"timeout": 1.0},
    {"error": math.inf},
    {"errors": ["case 3 was wrong"]},
    {"plot_save_error": "read-only"},
    {"Invalid Tour": "a city is missing"},
    {"stage1_passed": False},
    {"correctness": 0.0},
    {"stderr": TRACEBACK},
    {"error": 1.0},
]
SOUND = [
    *({"error": each} for each in (0, 0.25, 3, "0.25", "2.5%", "3 mm", [0.1, 0.2], {"x": 0.1})),
    *({"error": each} for each in (None, "", " ", False, "None", "no errors", [], {})),
    {"traceback": "NoneType: None\n"},
    {"stderr": "DeprecationWarning: error handling will change", "warnings": ["slow"]},
    {"mean_error": 1.0, "error_rate": 1.0, "error_analysis": "largest at the edges"},
    {"validation_error": 0.3, "errors": 2, "failed": 0},
    {"timeout": False},
    {"timeout": 30},
    {"timeout": "30s"},
    {"validity": 0.5, "valid": True, "runs_successfully": 1.0, "status": "ok"},
    {"status": "no_error"},
    {"correct": 0, "passed": 0, "converged": False},
    {"cases": [{"error": "case 3 timed out"}]},
]


def failure(entries, score):
    return reported(entries.items(), "combined_score", score)


@pytest.mark.parametrize("entries", FAILURES, ids=str)
def test_what_is_a_failure_beside_any_score(entries):
    assert all(failure(entries, score) for score in [*PLACEHOLDERS, 0.7, -3.0])


@pytest.mark.parametrize("entries", DOUBTFUL, ids=str)
def test_what_is_a_failure_only_beside_a_placeholder(entries):
    assert all(failure(entries, score) for score in (0.0, -1e9, None))
    assert not failure(entries, 0.5)


@pytest.mark.parametrize("entries", SOUND, ids=str)
def test_what_is_no_failure(entries):
    assert not any(failure(entries, score) for score in [*PLACEHOLDERS, 0.7])


def test_a_measured_error_of_one_is_no_flag():
    assert not failure({"error": 1.0}, -1.0)
    assert not reported([("error", 1.0)], "error", 1.0)
    assert not reported([("validity", 0.0)], "validity", 0.0)


def test_the_reason_has_one_line_of_each_text():
    said = failure({"error": "no luck\nat all", "traceback": TRACEBACK, "valid": False}, 0.0)
    assert said == "the evaluator says: no luck; KeyError: 3; valid: False"
