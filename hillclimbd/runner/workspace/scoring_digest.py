"""A digest of a problem's verifier and data, which tells whether two runs' scores compare."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.problem import Problem
from hillclimbd.model.steps import Plan
from hillclimbd.runner.problems.reading import scripts_in
from hillclimbd.runner.workspace import linked_files
from hillclimbd.runner.workspace.run_folder import View, Workspace

# These at the top of a problem's folder do not change its scores, unless a script names them.
_NOT_SCORING = re.compile(
    r"\..*|.*(\.md|\.html|\.log|\.bak|\.orig|~)|(problem|hillclimb|config)\.ya?ml"
    r"|params\.json|plot\.py|summit"
)
# What stands before a name that is reached by going up: `../`, `$ROOT/`, `/ "` or `, "`.
_FROM_ABOVE = r"""(\.\./|\$\{?\w+\}?"?/|[/,] *["'])"""
_SCORING_KEYS = {
    *("metric", "higher_is_better", "verifier", "run", "score", "unit_tests", "time_limit_s"),
    *("allow_network", "packages", "result"),
}


def take_digest(plan: Plan, workspace: Workspace, linked: set[Path], excluded: set[Path]) -> str:
    """Also record the state of every path that is used in place, `linked` among them."""
    problem, source, skipped = plan.problem, Path(plan.source), sorted(map(str, excluded))
    beside = (str(Path(name).with_name("*.py")) for name in problem.command_files)
    scripts = scripts_in(source, *dict.fromkeys(["*.py", "*.sh", *beside]))
    roots = [Path(each) for each in (plan.source, plan.data) if each]
    hidden = map(Path, problem.private + problem.holdout_inputs)
    in_place = {
        *linked,
        *named_above(source, problem, scripts),
        *(path for path in hidden if not any(map(path.is_relative_to, roots))),
    }
    states = linked_files.watch(workspace, sorted(map(str, in_place - excluded)), skipped)
    copies = [
        (entry.name, linked_files.state_of(str(entry), skipped).digest)
        for entry in sorted(_scoring_copies(workspace, problem, scripts))
    ]
    keys = problem.model_dump(include=_SCORING_KEYS)
    scoring = json.dumps([keys, copies, [each.digest for each in states]])
    return linked_files.digest([scoring, *map(str, problem.limits)])


def _scoring_copies(workspace: Workspace, problem: Problem, scripts: str) -> Iterator[Path]:
    view, baseline = View.of(problem, True, True), workspace.starting_point(None)
    starts = {problem.baseline_file, *problem.solution}
    # An entry that holds nothing but files of the baseline is not part of the verifier.
    selected = {p.name for p in baseline.glob("*") if p.is_dir() or p.name in problem.files}
    snapshot, data = workspace.problem_in(view), workspace.data_in(view)
    # A folder with too many entries is itself a link.
    copied = snapshot.resolve().is_relative_to(workspace.folder.resolve())
    for entry in snapshot.iterdir() if copied else ():
        if entry.is_symlink():
            continue
        usual = entry.name in starts or bool(_NOT_SCORING.fullmatch(entry.name))
        usual = usual or (entry.name in selected and _files(entry) <= _files(baseline / entry.name))
        if not usual or _is_named(entry.name, scripts):
            yield entry
    if data.exists() and not data.is_symlink():
        yield from (entry for entry in data.iterdir() if not entry.is_symlink())


def _files(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def named_above(source: Path, problem: Problem, scripts: str) -> Iterator[Path]:
    """Yield the paths above the problem's folder that its scripts name."""
    for inner in [source, *source.parents][: problem.levels_above]:
        with suppress(PermissionError):
            # A script names `.git` to find its root, and any commit would pause the run.
            others = (e for e in inner.parent.iterdir() if e != inner and e.name != ".git")
            yield from (each for each in others if _is_named(each.name, scripts, _FROM_ABOVE))


def _is_named(name: str, scripts: str, before: str = """["'/]""") -> bool:
    """Whether the scripts import the name, or have it in a path after `before`."""
    if name.removesuffix(".py") not in scripts:
        return False
    path, module = re.escape(name), re.escape(name.removesuffix(".py"))
    as_path = rf"""{before}{path}(?![\w.-]|["']:)"""
    return bool(re.search(rf"{as_path}|\b(from|import) +{module}\b", scripts))
