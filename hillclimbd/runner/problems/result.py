"""Reading the result file that a verifier leaves."""

import itertools
import json
import math
from dataclasses import dataclass, field
from typing import Any

from hillclimbd.model.outcomes import Cause
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.problems.supplied.hillclimb._adapters import common, failures

RESULT_FILE = "eval_result.json"
MAX_RESULT_BYTES = 1 << 22

# These bound what one replicate adds to the journal and to a prompt.
_MAX_METRICS = 100
_MAX_INSTANCES = 10_000
_MAX_NAME_CHARACTERS = 200
_MAX_REPORT_CHARACTERS = 4000
_MAX_ERROR_CHARACTERS = 500


class NoScore(Exception):
    def __init__(self, message: str, cause: Cause = "no_score", report: str = "") -> None:
        super().__init__(message)
        self.cause = cause
        self.report = report


@dataclass(frozen=True)
class Result:
    score: float
    metrics: dict[str, float] = field(default_factory=dict)
    instances: dict[str, float] = field(default_factory=dict)
    report: str = ""


def parse_result(raw: bytes) -> Result:
    """A result is a finite number, bare or as `score` in a JSON object."""
    try:
        return _result(_parse(decode(raw).strip()))
    except RecursionError:
        raise NoScore('the result is nested too deep, so its "score" was not read') from None


def _result(document: object) -> Result:
    if not isinstance(document, dict):
        return Result(_score(document))
    # A report of any other split could leak what agents must not see.
    public = str(document.get("split")).strip().lower() == "validation"
    stated = document.get("report") if public else None
    text = stated if isinstance(stated, str) else json.dumps(stated, ensure_ascii=False)
    report = _shorten(text, _MAX_REPORT_CHARACTERS) if stated else ""
    # Verifiers put a zero beside their error, and that may be better than any real score.
    if error := failures.message_in(document.get("error")):
        cause: Cause = "rejected" if "score" in document else "no_score"
        cause = "timeout" if document.get("cause") == "timeout" else cause
        raise NoScore(_shorten(error, _MAX_ERROR_CHARACTERS), cause, report)
    if "score" not in document:
        keys = _shorten(", ".join(document), _MAX_NAME_CHARACTERS) or "nothing"
        raise NoScore(f'the result has no key "score"; it has {keys}')
    score = _score(document.pop("score"))
    instances = document.get("instances")
    return Result(
        score=score,
        metrics=_numbers(document, _MAX_METRICS),
        instances=_numbers(instances, _MAX_INSTANCES) if isinstance(instances, dict) else {},
        report=report,
    )


def _parse(text: str) -> object:
    try:
        # Pydantic's parser refuses half a surrogate pair, which a verifier's report may hold.
        # As floats, integers of any length become infinite instead of raising.
        return json.loads(text, parse_int=float)
    except ValueError as error:
        if text.startswith("{"):
            raise NoScore(f'the result is not plain JSON, so it has no "score": {error}') from None
    try:
        return float(text)  # Shell tools print `.5`, `nan` and `inf`, which JSON lacks.
    except ValueError:
        shown = _shorten(repr(text), 80) if text else "empty"
        raise NoScore(f'the result is {shown}, not a number or JSON with a "score"') from None


def _score(written: object) -> float:
    if (value := common.number(written)) is None:
        raise NoScore(f'the result\'s "score" is {_shorten(json.dumps(written), 80)}, not a number')
    if not math.isfinite(value):
        raise NoScore(f'the result\'s "score" is {value}, not a finite number', "not_finite")
    return value


def _numbers(mapping: dict[str, Any], most: int) -> dict[str, float]:
    finite = (each for each in common.numbers(mapping).items() if math.isfinite(each[1]))
    return {_shorten(name, _MAX_NAME_CHARACTERS): n for name, n in itertools.islice(finite, most)}


def _shorten(text: str, most: int) -> str:
    # JSON can spell half a surrogate pair, which UTF-8 cannot.
    whole = text.encode(errors="replace").decode()
    return whole if len(whole) <= most else whole[:most] + "…"
