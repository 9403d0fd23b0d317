"""Checking each agent and model that a run would use, before anything is spent."""

from typing import get_args

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimb_client.protocol.solution_files import SolutionFiles
from hillclimbd.model.problem import Problem
from hillclimbd.model.repository import Repository
from hillclimbd.model.routes import AgentOperator, MixEntry, Route, Routes, distinct
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.agents import AGENTS, markers
from hillclimbd.runner.agents.base import MODEL_SETTINGS, Variables
from hillclimbd.runner.environment.variables import secrets_in
from hillclimbd.runner.repository import listing
from hillclimbd.runner.submission.key_policy import KeyPolicy
from hillclimbd.runner.submission.spending_checks import check_cap
from hillclimbd.runner.workspace.starting_points import Start


def find_routes(
    settings: RunSettings,
    problem: Problem,
    starts: list[Start],
    environment: Variables,
    policy: KeyPolicy,
    needs_agents: bool = True,
) -> tuple[Routes, list[str]]:
    """Return each operator's routes, and warnings about them.

    Without `needs_agents`, an agent that is not installed or has no key only draws a warning.
    """
    mixes = {operator: settings.mix_for(operator) for operator in get_args(AgentOperator)}
    entries = list(dict.fromkeys(entry for mix in mixes.values() for entry in mix))
    found, warnings = dict[MixEntry, Route](), list[str]()
    for entry in entries:
        try:
            route = _route(entry, environment)
        except FailedPrecondition as lack:
            if needs_agents:
                raise
            found[entry], remarks = _unready_route(entry), [f"A run would not start: {lack}"]
        else:
            found[entry], remarks = policy.apply(route, entry)
            remarks += check_cap(found[entry], settings)
        warnings += remarks
    routes = {operator: [found[entry] for entry in mix] for operator, mix in mixes.items()}

    for start in starts:
        _require_paired_markers(start, problem.files)
    programs = {start.origin: start.tree[problem.solution[0]].read() for start in starts}
    if problem.repository:
        _check_for_repository(problem.repository, routes, environment)
    elif len(drafting := {route.agent for route in routes["draft"]}) == 1:
        AGENTS[drafting.pop()].check_starts(problem.solution[0], programs)
    _refuse_keys("on_finish", settings.on_finish, environment)
    warnings += [warning for entry in entries for warning in _unused_keys(entry)]
    kinds = {route.agent: route.kind for route in distinct(routes)}
    if settings.agent_auth == "subscription" and "coding" not in kinds.values():
        direct = sorted(name for name, kind in kinds.items() if kind == "direct")
        warnings += [f"agent_auth has no effect: {each} is always paid by key." for each in direct]
    return routes, list(dict.fromkeys(warnings))


def _check_for_repository(repository: Repository, routes: Routes, environment: Variables) -> None:
    for name, command in repository.commands.items():
        _refuse_keys(f"optimize.{name}", command, environment)
    direct = next((route for route in distinct(routes) if route.direct), None)
    if direct and repository.listing_bytes is None:
        raise InvalidArgument(
            f"The {direct.agent} agent is sent every file that it may edit, and takes at most"
            f" {listing.MAX_FILES} text files of {listing.MAX_BYTES // 1000} kB in all. Name those"
            " that matter with --edit, or use a coding agent, which finds them itself.",
            reason_code="too_many_files",
        )


def _require_paired_markers(start: Start, files: SolutionFiles) -> None:
    for name in filter(files.__contains__, start.tree):
        try:
            markers.blocks(decode(start.tree[name].read()), name)
        except markers.MarkerError as error:
            path = start.origin if name == files.main else start.folder / name
            raise InvalidArgument(f"{path}: {error}. Markers go in pairs, not nested.") from None


def _route(entry: MixEntry, environment: Variables) -> Route:
    assert entry.agent
    _refuse_keys("agent_command", entry.agent_command, environment)
    route = (agent := AGENTS[entry.agent]).route(entry, environment)
    return route.model_copy(update={"kind": agent.kind, "weight": entry.weight})


def _unready_route(entry: MixEntry) -> Route:
    agent = AGENTS[entry.agent or ""]
    return Route(agent=agent.name, kind=agent.kind, model=entry.model, weight=entry.weight)


def _refuse_keys(key: str, command: str | None, environment: Variables) -> None:
    if command and any(secret in command for secret in secrets_in(environment, {})):
        raise InvalidArgument(
            f"{key} holds the value of one of your keys, and commands are stored. Name the"
            " variable in single quotes instead, so that the command's own shell expands it."
        )


def _unused_keys(entry: MixEntry) -> list[str]:
    unused = {"agent_command", *MODEL_SETTINGS}.difference(AGENTS[entry.agent or ""].settings)
    return [
        f"{key} has no effect, because the agent is {entry.agent}."
        for key in sorted(unused)
        if getattr(entry, key)
    ]
