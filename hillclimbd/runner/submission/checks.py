"""Turning a submission, or a change of a run's settings, into a checked plan."""

import os
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.locations import PROJECT_FILE, xdg_folder
from hillclimb_client.protocol.wording import dotted
from hillclimbd.model.layer_merging import merge
from hillclimbd.model.routes import Routes, RouteSettings, distinct
from hillclimbd.model.run import RunContext
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.steps import Load, Plan, Revise, Revised
from hillclimbd.model.stored import read_stored
from hillclimbd.runner.agents import AGENTS, MODEL_AGENTS
from hillclimbd.runner.confinement.rules import sandbox_warnings
from hillclimbd.runner.environment.variables import is_inside_problem, with_dotenv
from hillclimbd.runner.extensions.files import read_extensions
from hillclimbd.runner.problems.locate import load_problem
from hillclimbd.runner.repository.checkout import Checkout
from hillclimbd.runner.repository.load import load_repository, resolve_revisions
from hillclimbd.runner.repository.seeds import patch_file
from hillclimbd.runner.submission import extra_variables
from hillclimbd.runner.submission.cluster_checks import require_portable
from hillclimbd.runner.submission.env_setting import env_values
from hillclimbd.runner.submission.extra_variables import credential_warnings, require_values
from hillclimbd.runner.submission.key_policy import KeyPolicy
from hillclimbd.runner.submission.metric_checks import features_in, with_named_metrics
from hillclimbd.runner.submission.project import Project
from hillclimbd.runner.submission.route_checks import find_routes
from hillclimbd.runner.submission.settings_layers import FLAGS, Layer, Layers
from hillclimbd.runner.submission.spending_checks import check_cap, with_defaults
from hillclimbd.runner.workspace.private_state import PrivateState
from hillclimbd.runner.workspace.run_folder import Workspace
from hillclimbd.runner.workspace.starting_points import read_start, read_starts
from hillclimbd.strategies import SettingsWithStrategies

# Changing these would change what the recorded scores mean, or where they lie.
_FIXED = (
    "concurrency.parallel_searches",
    "concurrency.solution_cpus",
    "concurrency.solution_gpus",
    "paths",
    "optimize",
    "require",
    "objectives",
)
_FOR_AGENTS = {*RouteSettings.model_fields, "models", "generation"}
_MODEL_AGENTS = f"--agent {', '.join(MODEL_AGENTS[:-1])} or {MODEL_AGENTS[-1]}"


def load(step: Load) -> Plan:
    named = os.path.normpath(os.path.join(step.project, step.problem))
    checkout = None if step.kind == "problem" else Checkout(named, step.environment)
    project = Project(
        _settings_folder(checkout, step.project) if checkout else step.project, step.environment
    )
    layers = project.layers
    flags, scoring = layers.from_flags(step.settings)
    files = layers.from_files(flags)
    if checkout:
        # So that the checkout stays as it is.
        runs_dir = f"{xdg_folder('XDG_DATA_HOME', '.local/share', step.environment)}/runs"
        files = merge({"paths": {"runs_dir": runs_dir}}, files)
        checkout.environment = project.environment
        loaded = load_repository(
            checkout, layers.resolve(merge(files, flags)), scoring, step.kind == "revisions"
        )
    elif "optimize" in flags:
        raise InvalidArgument(f"{FLAGS}: optimize.* is for `hillclimb optimize`. Leave it out.")
    else:
        problems_dir = Path(layers.resolve(merge(files, flags)).paths.problems_dir)
        loaded = load_problem(step.problem, Path(step.project), problems_dir, scoring)
    needed = {k: v for k, v in loaded.settings.items() if step.searching or k not in _FOR_AGENTS}
    own = layers.check(needed, str(loaded.settings_file))
    stated = layers.stack(files, own, flags)
    # All that a repository holds may have come with it, also above the folder that is optimized.
    folder, source = str(project.folder), checkout.top if checkout else str(loaded.folder)
    environment = with_dotenv(step.environment, folder, source)
    inside = is_inside_problem(folder, source)
    users, problems = layers.by_author(lambda file: inside or file == str(loaded.settings_file))
    remarks = extra_variables.limit_problems_env(stated, users, environment) + [
        f"{folder}/.env lies in the problem's folder, so its {name} is not used. Export it."
        for name, value in project.environment.items()
        if environment.get(name) != value
    ]
    settings = layers.resolve(stated)

    seeds, starts = [layers.path(seed, Path(step.project)) for seed in step.seeds], []
    if not checkout:
        starts = list(read_starts(loaded.problem, loaded.folder, seeds, settings).values())
    elif step.kind == "revisions":
        seeds = resolve_revisions(checkout, step.seeds)
    else:
        seeds = list(map(patch_file, seeds))
    _check_interpreter(settings)
    data = str(loaded.data) if loaded.data else None
    if settings.cluster.address:
        require_portable(loaded.problem, source, data)
    warnings = layers.warnings + loaded.warnings + remarks
    warnings += sandbox_warnings(settings.sandbox, loaded.problem)
    warnings += [each for start in starts for each in start.warnings()]
    routes: Routes = {}
    if step.searching:
        read_extensions(settings)
        unchosen = "agent" not in stated and not stated.get("routing")
        if unchosen and (flags.get("model") or flags.get("base_url")):
            raise InvalidArgument(f"A model needs an agent to use it. Add {_MODEL_AGENTS}.")
        policy = KeyPolicy(users, problems, _users_variables(step.environment, folder, source))
        routes, remarks = find_routes(
            settings, loaded.problem, starts, environment, policy, step.needs_agents
        )
        settings = layers.resolve(with_defaults(stated, routes))
        warnings += remarks
        if "agent" not in stated and {each.agent for each in distinct(routes)} == {settings.agent}:
            warnings.append(
                "No agent was chosen, so `mutate` makes random edits, with no model and at no cost."
                f" To use a model, add {_MODEL_AGENTS} (`hillclimb doctor` shows which are ready),"
                " or --agent-command CMD."
            )
    warnings += extra_variables.env_warnings(environment, settings, env_values(stated))
    warnings += credential_warnings(environment, loaded.problem, source, routes, settings)
    if settings.adaptive_mix and routes and not any(mix[1:] for mix in routes.values()):
        warnings.append("adaptive_mix has no effect with one model. Name several in `models`.")
    problem = with_named_metrics(loaded.problem, settings)
    return Plan(
        project=folder,
        source=source,
        data=data,
        problem=problem.model_copy(update={"own_settings": [k for k, _ in dotted(own)]}),
        brief=loaded.brief,
        settings=settings,
        sources=layers.sources(stated),
        routes=routes,
        env_values=env_values(stated),
        seeds=seeds,
        warnings=warnings,
    )


def _settings_folder(checkout: Checkout, here: str) -> str:
    """Look for settings from the folder that is optimized up to the top, and then `here`."""
    folder = Path(checkout.top, checkout.subfolder)
    places = [each for each in (folder, *folder.parents) if each.is_relative_to(checkout.top)]
    places.append(Path(here))
    with_file = (
        each for name in (PROJECT_FILE, ".env") for each in places if (each / name).is_file()
    )
    return str(next(with_file, folder))


def revise(private_state: PrivateState, step: Revise) -> Revised:
    context = step.context
    workspace = Workspace(context.folder)
    workspace.require()
    if step.environment is None:
        return _revise_in_progress(context, step.settings)
    environment = with_dotenv(step.environment, context.project, context.source)
    layers = Layers(Path(context.project), environment)
    before, flags = _stored_layer(context), _changes(layers, step.settings)
    direct = [name for name, agent in AGENTS.items() if agent.kind == "direct"]
    if before["agent"] in direct and flags.get("agent") not in (None, *direct):
        del before["concurrency"]["parallel_agents"]  # A direct model's default is too high.
    require_values(kept := private_state.env_values(context.run_id), flags.get("env", ()))
    before["env"] = dict.fromkeys(before["env"]) | kept
    folders = sorted(workspace.starting_point(None).parent.glob("*"))
    starts = [read_start(f, context.problem, {}) for f in folders if not f.match("added-*")]
    stated = layers.stack(before, flags)
    own = _users_variables(step.environment, context.project, context.source)
    policy = KeyPolicy([flags], [before], own)
    policy.accept_earlier(context)
    settings = layers.resolve(stated)
    routes, warnings = find_routes(settings, context.problem, starts, environment, policy)
    settings = layers.resolve(with_defaults(stated, routes))
    for key in _FIXED:
        if attrgetter(key)(settings) != attrgetter(key)(context.settings):
            raise InvalidArgument(f"{FLAGS}: {key} is fixed for a run. Submit a new one instead.")
    if settings.strategy == "evolve" and features_in(settings) != context.problem.features:
        raise InvalidArgument(f"{FLAGS}: evolve.features is fixed for a run. Submit a new one.")
    if settings.cluster.address and not context.settings.cluster.address:
        require_portable(context.problem, context.source, context.data)
    warnings += layers.warnings + sandbox_warnings(settings.sandbox, context.problem)
    warnings += extra_variables.env_warnings(environment, settings, values := env_values(stated))
    return Revised(settings=settings, routes=routes, env_values=values, warnings=warnings)


def _revise_in_progress(context: RunContext, changes: Mapping[str, object]) -> Revised:
    layers = Layers(Path(context.project), {})
    flags = _changes(layers, changes)
    others = set(flags) - {"budget", "concurrency"}
    others |= set(flags.get("concurrency", ())) - {"parallel_agents", "parallel_replicates"}
    if others:
        raise InvalidArgument(
            f"{min(others)} cannot change while a run goes on; only budget.*,"
            " concurrency.parallel_agents and concurrency.parallel_replicates can."
        )
    settings = layers.resolve(with_defaults(merge(_stored_layer(context), flags), context.routes))
    warnings = [each for route in distinct(context.routes) for each in check_cap(route, settings)]
    return Revised(settings=settings, routes=context.routes, warnings=layers.warnings + warnings)


def _stored_layer(context: RunContext) -> Layer:
    """Return a run's settings, without any key that this release does not know."""
    return read_stored(SettingsWithStrategies, context.settings.model_dump()).model_dump()


def _changes(layers: Layers, settings: Mapping[str, object]) -> Layer:
    flags, scoring = layers.from_flags(settings)
    for key, _ in dotted(scoring):
        raise InvalidArgument(
            f"{FLAGS}: {key} belongs to the problem alone. Submit a new run to change it."
        )
    return flags


def _users_variables(shell: Mapping[str, str], project: str, source: str) -> dict[str, str]:
    """A `.env` that lies in the problem's folder is not the user's."""
    return with_dotenv(shell, None if is_inside_problem(project, source) else project)


def _check_interpreter(settings: RunSettings) -> None:
    python = settings.paths.runtime_python
    if python and not (os.path.isfile(python) and os.access(python, os.X_OK)):
        raise InvalidArgument(
            f"paths.runtime_python names {python}, which cannot be run. Give an interpreter's path."
        )
