"""Reading a submission and finding every fault in it that can be found before it runs."""

import os
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path

from hillclimb_client.errors import InvalidArgument, NotFound
from hillclimbd.agents import AGENTS
from hillclimbd.model.settings import RunSettings, merge
from hillclimbd.model.steps import Load, Plan, Revise, Revised
from hillclimbd.problems import problem_yaml
from hillclimbd.problems.locate import locate
from hillclimbd.runner.confinement import sandbox_warnings
from hillclimbd.runner.environment import secrets_in
from hillclimbd.runner.files import MAX_CODE_BYTES, SOLUTION
from hillclimbd.runner.layers import FLAGS, Layers
from hillclimbd.runner.workspace import Workspace

# Changing these would change what the recorded scores mean, or where they lie.
_FIXED = ("concurrency.parallel_searches", "concurrency.solution_cpus", "paths")


def load(step: Load) -> Plan:
    project = Path(step.project)
    layers = Layers(project, step.environment)
    flags = layers.from_flags(step.settings)
    files = layers.from_files(flags)
    path = locate(
        step.problem, project, Path(layers.resolve(merge(files, flags)).paths.problems_dir)
    )
    loaded = problem_yaml.load(path)
    stated = merge(merge(files, layers.check(loaded.settings, str(path))), flags)
    settings = layers.resolve(stated)

    seeds = [Path(layers.path(seed)) for seed in step.seeds]
    baseline = loaded.problem.baseline_file
    starting_points = [loaded.folder / baseline, *seeds] if baseline else seeds
    for solution in starting_points:
        _check_solution(solution)
    _check_interpreter(settings)
    warnings = layers.warnings + loaded.warnings + sandbox_warnings(settings.sandbox)
    if step.searching:
        warnings += _check_agent(settings, starting_points, step.environment)
        if "agent" not in stated:
            warnings.append(
                "No agent was chosen, so `mutate` makes random edits, with no model and at no cost."
                " To use a model, add --agent-command CMD, where CMD is any program that reads a"
                " prompt and edits solution.py."
            )
    return Plan(
        project=step.project,
        source=str(loaded.folder),
        data=str(loaded.data) if loaded.data else None,
        problem=loaded.problem,
        brief=loaded.brief,
        settings=settings,
        seeds=list(map(str, seeds)),
        warnings=warnings,
    )


def revise(step: Revise) -> Revised:
    site = step.site
    workspace = Workspace(site.folder)
    workspace.require()
    layers = Layers(Path(site.project), step.environment)
    before = site.settings.model_dump()
    settings = layers.resolve(merge(before, layers.from_flags(step.settings)))
    for key in _FIXED:
        if attrgetter(key)(settings) != attrgetter(key)(site.settings):
            raise InvalidArgument(f"{FLAGS}: {key} is fixed for a run. Submit a new one instead.")
    starting_points = sorted(workspace.starting_point(None).parent.glob(f"*/{SOLUTION}"))
    warnings = _check_agent(settings, starting_points, step.environment)
    return Revised(
        settings=settings, warnings=layers.warnings + warnings + sandbox_warnings(settings.sandbox)
    )


def _check_solution(path: Path) -> None:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise NotFound(f"{path} is not a readable file. Name a solution's source file.")
    if path.stat().st_size > MAX_CODE_BYTES:
        raise InvalidArgument(
            f"{path} is over the limit of {MAX_CODE_BYTES >> 20} MiB. Shorten it."
        )


def _check_interpreter(settings: RunSettings) -> None:
    python = settings.paths.runtime_python
    if python and not (os.path.isfile(python) and os.access(python, os.X_OK)):
        raise InvalidArgument(
            f"paths.runtime_python names {python}, which cannot be run. Give an interpreter's path."
        )


def _check_agent(
    settings: RunSettings, starting_points: list[Path], environment: Mapping[str, str]
) -> list[str]:
    AGENTS[settings.agent].check(settings, starting_points)
    command = settings.agent_command or ""
    if any(secret in command for secret in secrets_in(environment)):
        raise InvalidArgument(
            "agent_command holds the value of one of your keys, and commands are stored. Name the"
            " variable in single quotes instead, so that the agent's shell expands it."
        )
    if command and settings.agent != "command":
        return [f"agent_command has no effect, because the agent is {settings.agent}."]
    return []
