"""Runs a ShinkaEvolve evaluator. Its private metrics go into no result."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path

from . import common, failures

_FITNESS = "combined_score"


def main() -> None:
    parser = common.argument_parser()
    parser.add_argument("--extra", type=json.loads, default=[], help="more for its command line")
    arguments = parser.parse_args()
    evaluator, results = common.enter_copy(arguments, "shinka"), common.scratch()
    failure, said = common.run_script(
        evaluator, "--program_path", common.solution(), "--results_dir", results, *arguments.extra
    )
    metrics = common.read_object(results / "metrics.json")
    verdict = common.read_object(results / "correct.json")
    if metrics is None or verdict is None:
        if failure:
            common.reject(failure, _last_traceback(said))
        missing = "metrics.json" if metrics is None else "correct.json"
        common.no_score(f"{evaluator.name} wrote no readable {missing} to --results_dir")
    shutil.copyfile(results / "metrics.json", Path(common.solution()).with_name("metrics.json"))

    public = metrics["public"] if isinstance(metrics.get("public"), dict) else {}
    numbers = common.numbers({**public, _FITNESS: metrics.get(_FITNESS)})
    texts = {name: value for name, value in public.items() if name not in numbers}
    report = common.labelled({"feedback": metrics.get("text_feedback") or "", **texts})
    if str(verdict.get("correct")).lower() not in ("true", "1", "yes"):
        common.reject(f"the evaluator says: {verdict.get('error') or 'it is incorrect'}", report)
    metric = arguments.metric or _FITNESS
    score = numbers.get(metric)
    entries = [*metrics.items(), *public.items()]
    if reported := failures.reported(entries, metric, score):
        common.reject(reported, report)
    if failures.is_placeholder(score):
        # Beside a real score, these may be a remark, or be about data that is held out.
        if reported := failures.reported([("error", verdict.get("error"))], metric, score):
            common.reject(reported, report)
        private = metrics["private"] if isinstance(metrics.get("private"), dict) else {}
        if failures.reported(private.items(), metric, score):
            common.reject("the evaluator reports a failure in its private metrics", report)
    common.score(metric, numbers, report)


def _last_traceback(said: str) -> str:
    """Whatever else the evaluator printed may be private."""
    tracebacks = re.findall(r"(?m)^Traceback \(most recent call last\):\n(?: .*\n)*.*", said)
    return str(tracebacks[-1]) if tracebacks else ""


if __name__ == "__main__":
    main()
