"""Turning what a benchmark printed into a score, and holding it to what the baseline printed."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import geometric_mean

from pydantic import Field

from hillclimbd.model.base import Model
from hillclimbd.model.repository import CLOCK, METRIC
from hillclimbd.runner.problems.result import NoScore
from hillclimbd.runner.repository.harnesses import SECONDS, read_cases

_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_NUMBER = r"[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?"
_TIMES = SECONDS | {
    **dict.fromkeys(("secs", "second", "seconds"), 1.0),
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
    **dict.fromkeys(("min", "minutes"), 60.0),
}
# Programs change these as a figure grows, so a metric is converted.
_UNITS = _TIMES | {
    **{f"{prefix}iB": 1024.0**power for power, prefix in enumerate("KMG", 1)},
    "B": 1.0,
    "kB": 1e3,
    "KB": 1e3,
    "MB": 1e6,
    "GB": 1e9,
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
}
# As Go and the shell write a long time: 1m2.5s.
_MINUTES = r"(?:(?:(?P<hours>\d+)h)?(?P<minutes>\d+)m(?=[\d.]+s\b))?"
_DURATION = re.compile(
    rf" *(?<![\w.]){_MINUTES}\d[\d,]*\.?\d*(?:e-\d+)? ?(?:{'|'.join(_TIMES)})\b"
    r"|(?i:(?<=time|took)|(?<=elapsed|seconds)|(?<=duration))(?:_\w{1,9}| ?[(\[]\w{1,9}[)\]])?"
    r"""["']?[ =:]+\d*\.\d+"""
)
# Benchmark.js and tinybench, Vitest, and JMH.
_RUNS_FOR_A_FIXED_TIME = re.compile(r"ops/sec ±| hz +min +max |# JMH version")
_SHOWN_CHARACTERS = 100


class Expected(Model):
    """What a benchmark did on the baseline."""

    # `clock`, `metric` or the name of a harness.
    scored_by: str
    cases: list[str]
    # The unit that followed the metric, if any did.
    unit: str | None
    # The same for each further metric that the run names.
    units: dict[str, str | None] = Field(default_factory=dict)
    # Without its timings. None if that varies, or need not be the same.
    output: str | None
    wall_s: float


@dataclass(frozen=True)
class Printed:
    stdout: str
    stderr: str
    # What it wrote to $HILLCLIMB_RESULT.
    result: str

    @property
    def texts(self) -> list[str]:
        return [_ESCAPES.sub("", each) for each in (self.result, self.stdout, self.stderr)]


@dataclass(frozen=True)
class Reading:
    scored_by: str
    # None is for our own clock to fill in.
    score: float | None
    cases: dict[str, float] = field(default_factory=dict)
    unit: str | None = None


def read_score(printed: Printed, metric: str | None, expected: Expected | None) -> Reading:
    """The baseline settles what scores a benchmark, so that no candidate can print its own time."""
    if expected and expected.scored_by == CLOCK:
        return Reading(CLOCK, None)
    texts = printed.texts
    if metric:
        if re.fullmatch(_NUMBER, texts[0].strip()):
            texts[0] = f"{metric}={texts[0].strip()}"
        return _read_metric(texts, metric, expected.unit if expected else None)
    found = next(filter(None, map(read_cases, texts[:2])), None)
    if not (found or expected or printed.result.strip()):
        if _RUNS_FOR_A_FIXED_TIME.search(texts[1]):
            raise NoScore("the benchmark's harness runs for a fixed time, however fast the code is")
        return Reading(CLOCK, None)
    if not found:
        harness = expected.scored_by if expected else "any known harness"
        raise NoScore(f"the benchmark reported nothing in the format of {harness}")
    harness, cases = found
    if expected and (odd := cases.keys() ^ set(expected.cases)):
        what = "has the new" if min(odd) in cases else "lacks the"
        raise NoScore(f"the benchmark {what} case {min(odd)!r:.200}", "rejected")
    if odd := {name for name, seconds in cases.items() if not 0 < seconds < math.inf}:
        raise NoScore(f"the case {min(odd)!r:.200} took {cases[min(odd)]} seconds", "not_finite")
    return Reading(harness, geometric_mean(cases.values()), cases)


def read_further(printed: Printed, units: Mapping[str, str | None]) -> dict[str, Reading]:
    """Return those of these metrics that it printed, each in the unit that is given for it."""
    found = {}
    for name, unit in units.items():
        with suppress(NoScore):
            found[name] = _read_metric(printed.texts, name, unit)
    return found


def _read_metric(texts: list[str], metric: str, first_unit: str | None) -> Reading:
    """Without a first unit to convert to, the score is in seconds or bytes."""
    for text in texts:
        found = [each for each in _mentions(metric).finditer(text) if math.isfinite(_value(each))]
        # `time: 2` at the start of a line is meant, rather than `setup time: 9`.
        if meant := [each for each in found if each["alone"] is not None] or found:
            if (last := meant[-1])["comma"]:
                said = last[0].strip()
                raise NoScore(f"the benchmark printed {said!r:.80}, whose comma is ambiguous")
            unit = last["unit"]
            scale = _UNITS.get(unit, 1.0) / _UNITS.get(first_unit or "", 1.0)
            return Reading(METRIC, _value(last) * scale, unit=unit)
    for _, cases in filter(None, map(read_cases, texts[:2])):
        if metric in cases:
            return Reading(METRIC, cases[metric])
    raise NoScore(f"the benchmark printed no finite number as `{metric}: 1.5` or `{metric}=1.5`")


def _mentions(metric: str) -> re.Pattern[str]:
    before = r"""(?:(?P<alone>^[ \t]*(?:METRIC +)?)|(?<=[\s,;({"']))"""
    unit = rf"(?: ?(?P<unit>{'|'.join(_UNITS)})\b(?! ?[:=]))?"
    value = rf"{_MINUTES}(?P<value>{_NUMBER})(?P<comma>,\d+)?{unit}"
    return re.compile(
        rf"""{before}{re.escape(metric)}["']?[ \t]*[:=][ \t]*"?{value}""", re.MULTILINE
    )


def _value(mention: re.Match[str]) -> float:
    hours, minutes = (float(mention[each] or 0) for each in ("hours", "minutes"))
    return 3600 * hours + 60 * minutes + float(mention["value"].replace(",", ""))


def without_timings(stdout: str, metric: str | None, further: Iterable[str] = ()) -> str:
    """A coarse time may repeat on the baseline by chance, and yet must be free to change."""
    for name in filter(None, [metric, *further]):
        stdout = _mentions(name).sub("<metric>", stdout)
    return _DURATION.sub(" <time>", stdout)


def require_same_output(stdout: str, metric: str | None, expected: Expected) -> None:
    if expected.output in (None, output := without_timings(stdout, metric, expected.units)):
        return
    lines = itertools.zip_longest((expected.output or "").split("\n"), output.split("\n"))
    number, (old, new) = next((n, both) for n, both in enumerate(lines, 1) if both[0] != both[1])
    old, new = (repr(each[:_SHOWN_CHARACTERS]) if each else "nothing" for each in (old, new))
    raise NoScore(
        f"the benchmark's output changed: line {number} is {new}, and was {old}", "rejected"
    )
