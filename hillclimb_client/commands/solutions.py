"""The commands that score a solution and fetch the best one."""

import os
import shlex
from argparse import Namespace
from collections.abc import Sequence

from hillclimb_client.connection import Json
from hillclimb_client.errors import NotFound
from hillclimb_client.full_client import FullClient
from hillclimb_client.locations import find_project
from hillclimb_client.protocol import is_companion
from hillclimb_client.views import candidates
from hillclimb_client.views.standing import sign
from hillclimb_client.views.text import note, report, score, warn
from hillclimb_client.wording import set_flags

_CATALOG = "/hillclimbd/problems/catalog"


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

    run = _best_run(client.runs(), arguments.problem)
    best, target = run["best"], os.path.abspath(arguments.to)
    adjustments = client.setup(run["run_id"])["problem"]["adjustments"]
    names = sorted(os.listdir(best["path"]))
    os.makedirs(target, exist_ok=True)
    for name in names:
        shutil.copyfile(os.path.join(best["path"], name), os.path.join(target, name))
    for stale in filter(is_companion, sorted(set(os.listdir(target)) - set(names))):
        note(f"warning: {stale} in {target} is not from this solution. Remove it before `verify`.")
    report(
        {"run_id": run["run_id"], "problem": run["problem"], **best, "to": target, "files": names},
        arguments.json,
        lambda _: (
            f"Copied {', '.join(names)} to {target}\n{run['metric']} {score(best['score'])}, from"
            f" {best['search']}/{best['candidate']} of run {run['run_id']}"
        ),
        shlex.join(["verify", _name_of(run), "--solution", arguments.to, *set_flags(adjustments)]),
    )


def _best_run(runs: Sequence[Json], problem: str | None) -> Json:
    scored = [run for run in runs if run["best"] and os.path.isdir(run["best"]["path"])]
    if problem:
        path = os.path.realpath(problem)
        folder = os.path.dirname(path) if os.path.isfile(path) else path
        scored = [
            run
            for run in scored
            if folder == run["source"]
            or problem in (run["problem"], os.path.basename(run["source"]))
        ]
    # Two projects may use one name for different problems.
    project = find_project(os.getcwd(), os.environ)
    scored = [run for run in scored if run["project"] == project] or scored
    if not scored:
        about = f" on {problem}" if problem else ""
        raise NotFound(f"No run{about} has a best solution yet. `hillclimb list` shows your runs.")
    latest = scored[-1]
    alike = ("problem", "metric", "higher_is_better")
    rivals = [run for run in scored if all(run[key] == latest[key] for key in alike)]
    return max(rivals, key=lambda run: sign(latest) * float(run["best"]["score"]))


def _name_of(run: Json) -> str:
    """A problem under problems/ or in the catalog goes by its folder's name."""
    shelf, name = os.path.split(run["source"])
    by_name = shelf == os.path.join(run["project"], "problems") or shelf.endswith(_CATALOG)
    return str(name if by_name else run["source"])
