"""The commands that score a solution and fetch the best one."""

import os
import shlex
from argparse import Namespace

from hillclimb_client.commands import moved_runs
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimb_client.protocol.locations import find_project
from hillclimb_client.protocol.solution_files import SolutionFiles
from hillclimb_client.protocol.wording import count, set_flags
from hillclimb_client.views import candidates, verdicts
from hillclimb_client.views.text import note, report, score, warn

_CATALOG = "/hillclimbd/runner/problems/catalog"


def verify(client: FullClient, arguments: Namespace) -> None:
    """Score one solution on leased cores."""
    verified = client.verify(
        arguments.problem,
        arguments.solution,
        repeat=arguments.repeat,
        settings=arguments.settings,
        holdout=arguments.holdout,
        on_progress=note,
    )
    warn(verified["warnings"])
    words = ["run", arguments.problem]
    words += ["--seed-from", arguments.solution] if arguments.solution else []
    words += set_flags(arguments.settings)
    report(verified, arguments.json, candidates.verification, f"{shlex.join(words)} --follow")


def try_solution(client: FullClient, arguments: Namespace) -> int:
    """For an agent inside an attempt: score the work so far on leased cores."""
    tried = client.try_solution()
    report(tried, arguments.json, candidates.tried)
    return int(tried["score"] is None)


def summit(client: FullClient, arguments: Namespace) -> None:
    """Copy out the best solution of all runs on a problem."""
    import shutil  # Slow to import, and needed only here.

    if arguments.problem and (arguments.run or arguments.candidate):
        raise InvalidArgument("--run and --candidate are about one run. Leave out the problem.")
    if arguments.run or arguments.candidate:
        run = _with_result(client, arguments.run or "latest", arguments.candidate)
    else:
        run = _best_run(client, arguments.problem)
    best, target = run["best"], os.path.abspath(arguments.to)
    problem = client.setup(run["run_id"])["problem"]
    names = sorted(
        os.path.relpath(os.path.join(folder, name), best["path"])
        for folder, _, files in os.walk(best["path"])
        for name in files
    )
    for name in names:
        os.makedirs(os.path.dirname(copy := os.path.join(target, name)), exist_ok=True)
        shutil.copyfile(os.path.join(best["path"], name), copy)
    selected = SolutionFiles([*problem["solution"], *problem["output_artifacts"]])
    present = {name for name, _ in selected.find(os.path.realpath(target))}
    for stale in sorted(present - set(names)):
        note(f"warning: {stale} in {target} is not from this solution. Remove it first.")
    about = {key: run[key] for key in ("run_id", "problem", "verdict", "ratio")}
    lines = [
        f"Verdict: {verdicts.verdict(run) or 'none'}",
        f"Copied {', '.join(names)} to {target}",
        f"{run['metric']} {score(best['score'])}, from {best['search']}/{best['candidate']} of run"
        f" {run['run_id']}",
    ]
    words = ["verify", _name_of(run), "--solution", arguments.to]
    words += set_flags(problem["adjustments"])
    words = (
        ["apply", run["run_id"], *filter(None, [arguments.candidate])]
        if run["repository"]
        else words
    )
    copied = {**about, **best, "to": target, "files": names}
    report(copied, arguments.json, lambda _: "\n".join(lines), shlex.join(words))


def _with_result(client: FullClient, name: str, candidate: str | None) -> Json:
    """Return a run's status as if this candidate were its result, but without a verdict."""
    run: Json = client.status(name)
    chosen, best = client.export(run["run_id"], candidate or "best"), run["best"]
    keys = "search", "candidate", "trial"
    if best and all(chosen[key] == best[key] for key in keys):
        return run
    if chosen["rejected"] or chosen["missed"]:
        note(f"warning: {candidate} cannot be the result: {chosen['reason'] or 'it is rejected'}.")
    own = {key: chosen[key] for key in (*keys, "score", "metrics", "params", "holdout")}
    return {**run, "best": own | {"path": chosen["folder"]}, "verdict": None, "ratio": None}


def _best_run(client: FullClient, problem: str | None) -> Json:
    """Choose among the runs that have the same verifier and data as the latest."""
    scored: list[Json] = [run for run in client.runs() if run["best"]]
    if problem:
        path = os.path.realpath(problem)
        folder = os.path.dirname(path) if os.path.isfile(path) else path
        scored = [
            run
            for run in scored
            if folder
            in (run["source"], run["source"].replace(run["project"], _project_now(run), 1))
            or problem in (run["problem"], os.path.basename(run["source"]))
        ]
    # Two projects may use one name for different problems.
    project = find_project(os.getcwd(), os.environ)
    scored = [run for run in scored if _project_now(run) == os.path.realpath(project)] or scored
    scored = [run for run in scored if run["problem"] == scored[-1]["problem"]]
    rivals = {run["run_id"]: run for run in scored if os.path.isdir(run["best"]["path"])}
    if missing := [run for run in scored if moved_runs.is_missing(run)]:
        if not rivals:
            raise moved_runs.missing_folder(missing[-1])
        note(f"Left out {count(len(missing), 'run')}. {moved_runs.missing_folder(missing[-1])}")
    chosen = client.summit(list(rivals), like=scored[-1]["run_id"]) if rivals else {}
    if left_out := chosen.get("left_out"):
        earlier = count(len(left_out), "earlier run")
        note(f"Left out {earlier} whose verifier and data are not known to be the latest run's.")
    if not chosen.get("run_id"):
        about = f" on {problem}" if problem else ""
        raise NotFound(f"No run{about} has a best solution yet. `hillclimb list` shows your runs.")
    return rivals[chosen["run_id"]]


def _project_now(run: Json) -> str:
    """The project may have been moved here, or have left a link in its place."""
    return os.path.realpath(moved_runs.moved_to(run) or str(run["project"]))


def _name_of(run: Json) -> str:
    """A problem under problems/ or in the catalog goes by its folder's name."""
    parent, name = os.path.split(run["source"])
    by_name = parent == os.path.join(run["project"], "problems") or parent.endswith(_CATALOG)
    return str(name if by_name else run["source"])
