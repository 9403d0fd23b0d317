"""Runs an AlphaEvolve evaluator, with the candidate in the place of `initial_program.py`."""

from __future__ import annotations

import shutil
from typing import Any

from . import common, failures

# What AlphaEvolve gives a failure, and some evaluators write themselves.
_FAILURE = -1e12


def _entries(output: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = output.get(key)
    listed = listed.get(key) if isinstance(listed, dict) else listed  # As its API nests them.
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def main() -> None:
    parser = common.argument_parser()
    parser.add_argument("--by-file", action="store_true")
    arguments = parser.parse_args()
    evaluator = common.enter_copy(arguments)
    program, path = evaluator.with_name("initial_program.py"), common.scratch() / "output.json"
    program.unlink()
    shutil.copyfile(common.solution(), program)
    where = ("--input-program-file", program)
    where = where if arguments.by_file else ("--program-dir", program.parent)
    failure, _ = common.run_script(evaluator, "--output-file", path, *where)

    # A valid file counts, whatever the exit code.
    output = common.read_object(path) or {}
    scores = {str(e.get("metric", "score")): e.get("score") for e in _entries(output, "scores")}
    scores = scores or {key: output[key] for key in ("score",) if key in output}
    insights = _entries(output, "insights")
    report = "\n".join(f"{each.get('label', 'insight')}: {each.get('text')}" for each in insights)
    if not scores and failure:
        common.reject(failure, report)
    metric, numbers = arguments.metric or next(iter(scores), "score"), common.numbers(scores)
    if metric in scores and (scores[metric] is None or numbers.get(metric, 0) <= _FAILURE):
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
