"""Recognising a failure that an evaluator reports beside a score, instead of raising it.

No contract says how to report one, so this goes by the names that evaluators use. Some names mean
failure beside any score. Others also occur in sound results, and count only beside a placeholder.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping

from .common import number, truth

_STEP = (
    "(?:compile|compilation|build|syntax|import|load|run|runtime|exec|execution|program"
    "|eval|evaluation|evaluator|validation|timeout|fatal|full|has)"
)
_FAULT = "(?:err|error|exception|traceback|stack_?trace|fail|failure|crash)"
# These hold a message, or are true.
_ERROR = re.compile(
    rf"(?:{_STEP}_)?{_FAULT}(?:_(?:message|msg|text|type|reason|details?|info|stage|trace|traceback))?"
)
_TRUE_ON_FAILURE = re.compile(
    rf"(?:{_STEP}_|is_)?(?:timeout|timed_?out|failed|crashed|invalid|infeasible)"
)
_ZERO_ON_FAILURE = re.compile(
    r"(?:is_|all_)?(?:valid|validity|feasible)|compile[ds]|(?:runs|ran)_successfully"
    rf"|{_STEP}_(?:success|ok|passed)"
)
# As numbers, these may be counts or shares, of which zero is an honest value.
_FALSE_ON_FAILURE = re.compile(r"(?:is_|all_)?(?:correct|success|successful|ok)")
_FAILED_STATUS = re.compile(
    r"(?!no_)(?:\w+_)?(?:error|fail|failed|failure|timeout|timed_out|crashed)|invalid"
)

_MAYBE_ERROR = re.compile(rf"(?:\w+_)?(?:{_FAULT}s?|failed|timeout)|invalid(?:_\w+)?")
_MAYBE_ZERO_ON_FAILURE = re.compile(r"success|correctness(?:_score)?|stage_?\d_passed")

_NO_MESSAGE = re.compile(
    r"(?i)|-|none|null|nil|no|false|n/?a|ok|success|no errors?\.?|NoneType: None|\[\]|\{\}"
    r"|[-+]?\d[\d.e+-]* ?(?:%|[a-zµ°]{1,3})"  # A quantity with its unit.
)
_HUGE = 1e9


def message_in(value: object) -> str:
    """Return what the value of a key such as `error` says, unless that is nothing or a number."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, BaseException):
        return repr(value)
    if isinstance(value, (Mapping, list, tuple)):
        parts = value.values() if isinstance(value, Mapping) else value
        return "; ".join(filter(None, (message_in(part) for part in parts if truth(part) is None)))
    if isinstance(value, str) and number(value) is None:
        return "" if _NO_MESSAGE.fullmatch(value.strip()) else value.strip()
    return "error is true" if truth(value) else ""


def is_placeholder(score: float | None) -> bool:
    """Whether this is what evaluators give when they have measured nothing."""
    return score is None or score in (0, -1) or not abs(score) < _HUGE


def reported(entries: Iterable[tuple[object, object]], metric: str, score: float | None) -> str:
    """Return the failure that the metrics, artifacts or insights report, or an empty string."""
    found = []
    for key, value in entries:
        if key == metric and number(value) is not None:
            continue
        name = _snake_case(key)
        if _means_failure(name, value) or (is_placeholder(score) and _hints(name, value, score)):
            said = "" if truth(value) else message_in(value)
            found.append(said if name == "error" and said else f"{key}: {said or value}")
    # One line each, since the report has the whole text. A traceback ends with its cause.
    lines = (each.splitlines()[-1 if _has_traceback(each) else 0] for each in found)
    return "the evaluator says: " + "; ".join(dict.fromkeys(lines)) if found else ""


def _means_failure(name: str, value: object) -> bool:
    name = re.sub(r"^stage_?\d_", "", name)
    if _ERROR.fullmatch(name):
        return bool(message_in(value))
    if _TRUE_ON_FAILURE.fullmatch(name):
        return truth(value) is True
    if _ZERO_ON_FAILURE.fullmatch(name):
        return truth(value) is False or number(value) == 0
    if _FALSE_ON_FAILURE.fullmatch(name):
        return truth(value) is False
    return name == "status" and bool(_FAILED_STATUS.fullmatch(_snake_case(value)))


def _hints(name: str, value: object, score: float | None) -> bool:
    amount = number(value)
    if _MAYBE_ZERO_ON_FAILURE.fullmatch(name):
        return truth(value) is False or amount == 0
    if amount is None:
        return _has_traceback(value) or bool(_MAYBE_ERROR.fullmatch(name) and message_in(value))
    if not (_ERROR.fullmatch(name) or _TRUE_ON_FAILURE.fullmatch(name)):
        return False
    # A score that is minus the error shows that the error was measured.
    return (amount == 1 and score != -1) or not math.isfinite(amount)


def _has_traceback(value: object) -> bool:
    return isinstance(value, (str, bytes)) and "Traceback (most recent call last)" in str(value)


def _snake_case(name: object) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return "_".join(re.findall(r"[a-z0-9]+", spaced.lower()))
