"""Reading the results of benchmark harnesses, from their JSON or from what they print."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import Any

from hillclimbd.runner.problems.result import NoScore

# A case's name, and one measurement of it in seconds.
_Rows = Iterator[tuple[str, float]]

SECONDS = {
    "ps": 1e-12, "ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0,
    "nsec": 1e-9, "usec": 1e-6, "msec": 1e-3, "sec": 1.0,
    "\N{MICRO SIGN}s": 1e-6, "\N{GREEK SMALL LETTER MU}s": 1e-6,
}  # fmt: skip
_TIME = rf"(?P<value>\d[\d,]*\.?\d*(?:e[-+]?\d+)?) (?P<unit>{'|'.join(SECONDS)})\b"
_MOST_DOCUMENTS = 100
_MAX_CASES = 10_000


def read_cases(text: str) -> tuple[str, dict[str, float]] | None:
    """Return the harness's name and each case's median time, or None if no harness wrote this."""
    documents = list(_json_documents(text))
    for name, rows_in_json, rows_in_text in _HARNESSES:
        rows = [row for each in documents for row in _unless_other(rows_in_json, each)]
        if rows := rows or list(rows_in_text(text)):
            times = defaultdict(list)
            for case, seconds in rows:
                times[case.strip()].append(seconds)
            if len(times) > _MAX_CASES:
                raise NoScore(f"{name} reports over {_MAX_CASES:,} cases")
            return name, {case: median(each) for case, each in times.items()}
    return None


def _json_documents(text: str) -> Iterator[Any]:
    """A harness may print other lines around its JSON."""
    if '"benchmarks"' in text or '"results"' in text:
        for brace in islice(re.finditer(r"(?m)^\{", text), _MOST_DOCUMENTS):
            with suppress(ValueError, RecursionError):
                yield json.JSONDecoder().raw_decode(text, brace.start())[0]


def _unless_other(rows_in: Callable[[Any], _Rows], document: object) -> list[tuple[str, float]]:
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        return [(str(name), float(seconds)) for name, seconds in rows_in(document)]
    return []


def _rows(pattern: str, text: str, mark: str) -> _Rows:
    """`mark` is quicker to look for, and keeps another program's output from matching."""
    for found in re.finditer(pattern, text, re.MULTILINE) if mark in text else ():
        yield found["name"] or "benchmark", _number(found["value"]) * SECONDS[found["unit"]]


def _number(written: str) -> float:
    return float(written.replace(",", ""))


def _nothing(_source: object) -> _Rows:
    return iter(())


def _pytest_json(document: Any) -> _Rows:
    return ((each["fullname"], each["stats"]["median"]) for each in document["benchmarks"])


def _pytest_table(text: str) -> _Rows:
    tables = r"^Name \(time in (\w+)\) +(.+)\n-+\n((?:.+\n)+?)-+$"
    for unit, header, body in re.findall(tables, text, re.MULTILINE):
        # Ratios to the fastest case, and the unit of OPS, stand in brackets.
        columns, *rows = (
            re.sub(r" \([^()]*\)(?= |$)", "", each) for each in (header, *body.splitlines())
        )
        names = columns.split()
        wanted = next(
            (names.index(each) for each in ("Median", "Mean", "Min") if each in names), None
        )
        for row in rows if wanted is not None else ():
            name, *cells = row.rsplit(None, len(names))
            with suppress(LookupError, ValueError):
                yield name, _number(cells[wanted or 0]) * SECONDS[unit]


def _pyperf_json(document: Any) -> _Rows:
    for each in document["benchmarks"]:
        name = (document.get("metadata", {}) | each.get("metadata", {}))["name"]
        # Calibration runs have no values.
        yield from ((name, value) for run in each["runs"] for value in run.get("values", ()))


def _pyperf_text(text: str) -> _Rows:
    return _rows(rf"^(?:(?P<name>.{{1,300}}): )?Mean \+- std dev: {_TIME}", text, "Mean +- std dev")


def _hyperfine_json(document: Any) -> _Rows:
    for each in document["results"]:
        if any(code != 0 for code in each.get("exit_codes", ())):
            raise NoScore(f"{each['command']!r:.200} failed under hyperfine", "crash")
        yield each["command"], each["median"]


def _hyperfine_text(text: str) -> _Rows:
    if "Ignoring non-zero exit code" in text:
        raise NoScore("a command failed under hyperfine", "crash")
    return _rows(rf"^Benchmark #?\d+: (?P<name>.+)\n +Time \(.+?\): +{_TIME}", text, "  Time (")


def _google_json(document: Any) -> _Rows:
    runs = document["benchmarks"]
    if failed := next((each for each in runs if each.get("error_occurred")), None):
        raise NoScore(
            f"{failed['name']:.200} failed: {failed.get('error_message')!s:.200}", "crash"
        )
    single = [each for each in runs if each.get("run_type", "iteration") == "iteration"]
    for each in single or (each for each in runs if each["aggregate_name"] == "median"):
        yield each.get("run_name", each["name"]), each["real_time"] * SECONDS[each["time_unit"]]


def _google_table(text: str) -> _Rows:
    if not re.search(r"(?m)^Benchmark +Time +CPU +Iterations", text):
        return
    if failed := re.search(r"(?m)^(\S+) +ERROR OCCURRED: (.*)", text):
        raise NoScore(f"{failed[1]:.200} failed: {failed[2]:.200}", "crash")
    rows = list(_rows(rf"^(?P<name>\S.{{0,300}}?) +{_TIME} +\S+ \w+ +\d+", text, ""))
    single = [row for row in rows if not row[0].endswith(("_mean", "_median", "_stddev"))]
    yield from single or ((n.removesuffix("_median"), s) for n, s in rows if n.endswith("_median"))


def _go(text: str) -> _Rows:
    rows, package = [], ""
    lines = rf"^pkg: (?P<package>\S+)|^(?P<name>Benchmark\S*)\s+\d+\s(?:.*\s)?{_TIME}/op"
    for found in re.finditer(lines, text, re.MULTILINE) if "/op" in text else ():
        if not found["package"]:
            rows.append((package, found["name"], _number(found["value"]) * SECONDS[found["unit"]]))
        package = found["package"] or package
    # With several cores, every name ends in their number.
    has_cores = len({name.rpartition("-")[2] for _, name, _ in rows}) == 1
    for package, name, seconds in rows:
        plain = re.sub(r"-\d+$", "", name) if has_cores else name
        yield plain if package == rows[0][0] == rows[-1][0] else f"{package}.{plain}", seconds


def _criterion(text: str) -> _Rows:
    """Its files are private, and stale ones linger. A long name has a line to itself."""
    return _rows(rf"^(?P<name>\S.{{0,300}}?)\s+time: +\[\S+ \S+ {_TIME} \S+ \S+\]", text, "time: ")


def _libtest(text: str) -> _Rows:
    return _rows(rf"^test (?P<name>.+?) +\.\.\. bench: +{_TIME}/iter", text, "... bench:")


def _timeit(text: str) -> _Rows:
    return _rows(rf"^(?P<name>)\d+ loops?, best of \d+: {_TIME} per loop", text, " per loop")


_HARNESSES: tuple[tuple[str, Callable[[Any], _Rows], Callable[[str], _Rows]], ...] = (
    ("pytest-benchmark", _pytest_json, _pytest_table),
    ("pyperf", _pyperf_json, _pyperf_text),
    ("hyperfine", _hyperfine_json, _hyperfine_text),
    ("Google Benchmark", _google_json, _google_table),
    ("go test", _nothing, _go),
    ("criterion", _nothing, _criterion),
    ("cargo bench", _nothing, _libtest),
    ("timeit", _nothing, _timeit),
)
