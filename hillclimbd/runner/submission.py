"""Reading a submission and finding every fault in it that can be found before it runs."""

import os
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path

from hillclimb_client.errors import InvalidArgument, NotFound
from hillclimbd.model.problem import Problem
from hillclimbd.model.routes import DIRECT_MODELS, Routes, distinct
from hillclimbd.model.run import Site
from hillclimbd.model.settings import RunSettings, merge
from hillclimbd.model.steps import Load, Plan, Revise, Revised
from hillclimbd.problems import problem_yaml
from hillclimbd.problems.locate import locate
from hillclimbd.runner.code import MAX_CODE_BYTES, PARAMS, describe
from hillclimbd.runner.confinement import sandbox_warnings
from hillclimbd.runner.environment import with_dotenv
from hillclimbd.runner.layers import FLAGS, Layer, Layers
from hillclimbd.runner.routing import check_cap, defaults_for, find_routes
from hillclimbd.runner.snapshot import starting_points
from hillclimbd.runner.workspace import Workspace

# Changing these would change what the recorded scores mean, or where they lie.
_FIXED = (
    "concurrency.parallel_searches",
    "concurrency.solution_cpus",
    "concurrency.solution_gpus",
    "paths",
)


def load(step: Load) -> Plan:
    project = Path(step.project)
    environment = with_dotenv(step.environment, step.project)
    layers = Layers(project, environment)
    flags = layers.from_flags(step.settings)
    files = layers.from_files(flags)
    path = locate(
        step.problem, project, Path(layers.resolve(merge(files, flags)).paths.problems_dir)
    )
    loaded = problem_yaml.load(path)
    stated = layers.stack(files, layers.check(loaded.settings, str(path)), flags)
    settings = layers.resolve(stated)

    seeds = [layers.path(seed) for seed in step.seeds]
    starts = starting_points(loaded.problem, loaded.folder, seeds).values()
    for file in (file for start in starts for file in start.values()):
        _check_solution(file)
    programs = [start[loaded.problem.solution[0]] for start in starts]
    _check_interpreter(settings)
    warnings = (
        layers.warnings + loaded.warnings + sandbox_warnings(settings.sandbox, loaded.problem)
    )
    warnings += [each for start in starts for each in _unused_params(start.get(PARAMS))]
    routes: Routes = {}
    if step.searching:
        if "agent" not in stated and (settings.model or settings.base_url):
            raise InvalidArgument(
                "A model needs an agent to use it. Add --agent claude-code, codex, pi, openai or"
                " anthropic."
            )
        settings, routes, remarks = _route(layers, stated, loaded.problem, programs, environment)
        warnings += remarks
        if "agent" not in stated and {route.agent for route in distinct(routes)} == {"mutate"}:
            warnings.append(
                "No agent was chosen, so `mutate` makes random edits, with no model and at no cost."
                " To use a model, add --agent claude-code, codex, pi, openai or anthropic"
                " (`hillclimb doctor` shows which are ready), or --agent-command CMD."
            )
    return Plan(
        project=step.project,
        source=str(loaded.folder),
        data=str(loaded.data) if loaded.data else None,
        problem=loaded.problem,
        brief=loaded.brief,
        settings=settings,
        routes=routes,
        seeds=seeds,
        warnings=warnings,
    )


def revise(step: Revise) -> Revised:
    site = step.site
    workspace = Workspace(site.folder)
    workspace.require()
    if step.environment is None:
        return _revise_in_progress(site, step.settings)
    environment = with_dotenv(step.environment, site.project)
    layers = Layers(Path(site.project), environment)
    before, flags = site.settings.model_dump(), layers.from_flags(step.settings)
    if before["agent"] in DIRECT_MODELS and flags.get("agent") not in (None, *DIRECT_MODELS):
        del before["concurrency"]["parallel_agents"]  # What suits a direct model suits no other.
    starts = sorted(workspace.starting_point(None).parent.glob("*"))
    programs = [start / site.problem.solution[0] for start in starts]
    stated = layers.stack(before, flags)
    settings, routes, warnings = _route(layers, stated, site.problem, programs, environment)
    for key in _FIXED:
        if attrgetter(key)(settings) != attrgetter(key)(site.settings):
            raise InvalidArgument(f"{FLAGS}: {key} is fixed for a run. Submit a new one instead.")
    warnings += layers.warnings + sandbox_warnings(settings.sandbox, site.problem)
    return Revised(settings=settings, routes=routes, warnings=warnings)


def _revise_in_progress(site: Site, changes: Mapping[str, object]) -> Revised:
    layers = Layers(Path(site.project), {})
    flags = layers.from_flags(changes)
    others = set(flags) - {"budget", "concurrency"}
    others |= set(flags.get("concurrency", ())) - {"parallel_agents", "parallel_replicates"}
    if others:
        raise InvalidArgument(
            f"{min(others)} cannot change while a run goes on; only budget.*,"
            " concurrency.parallel_agents and concurrency.parallel_replicates can."
        )
    stated = merge(site.settings.model_dump(), flags)
    settings = layers.resolve(merge(stated, defaults_for(site.routes, stated)))
    warnings = [each for route in distinct(site.routes) for each in check_cap(route, settings)]
    return Revised(settings=settings, routes=site.routes, warnings=layers.warnings + warnings)


def _route(
    layers: Layers,
    stated: Layer,
    problem: Problem,
    programs: list[Path],
    environment: Mapping[str, str],
) -> tuple[RunSettings, Routes, list[str]]:
    routes, warnings = find_routes(layers.resolve(stated), problem, programs, environment)
    return layers.resolve(merge(stated, defaults_for(routes, stated))), routes, warnings


def _check_solution(path: Path) -> None:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise NotFound(f"{path} is not a readable file. Name a solution's source file.")
    if path.stat().st_size > MAX_CODE_BYTES:
        raise InvalidArgument(
            f"{path} is over the limit of {MAX_CODE_BYTES >> 20} MiB. Shorten it."
        )


def _unused_params(path: Path | None) -> list[str]:
    fault = describe({PARAMS: path.read_bytes()}).params_error if path else None
    return (
        [f"{path.parent}/{fault}. So it is not used, and nothing is tuned."]
        if path and fault
        else []
    )


def _check_interpreter(settings: RunSettings) -> None:
    python = settings.paths.runtime_python
    if python and not (os.path.isfile(python) and os.access(python, os.X_OK)):
        raise InvalidArgument(
            f"paths.runtime_python names {python}, which cannot be run. Give an interpreter's path."
        )
