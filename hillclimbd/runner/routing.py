"""Checking each agent and model that a run would use, before anything is spent."""

from typing import Any, get_args

from hillclimb_client.errors import InvalidArgument
from hillclimbd.agents import AGENTS, markers
from hillclimbd.agents.base import Variables
from hillclimbd.agents.mutate import require_editable
from hillclimbd.model.documents import decode
from hillclimbd.model.problem import Problem
from hillclimbd.model.routes import (
    CODING_AGENTS,
    AgentOperator,
    MixEntry,
    Route,
    Routes,
    Usage,
    distinct,
)
from hillclimbd.model.settings import RunSettings
from hillclimbd.runner.environment import secrets_in
from hillclimbd.runner.starts import Start

_FREE_BUDGET_S = 600
_DIRECT_JOBS = 10
_SMALL_PROMPT_BYTES = 4000

# The keys of a route that each agent acts on.
_OF_MODELS = {"model", "base_url", "api_key_env", "price"}
_USED_KEYS = {"mutate": set(), "command": {"agent_command", "model"}}


def find_routes(
    settings: RunSettings, problem: Problem, starts: list[Start], environment: Variables
) -> tuple[Routes, list[str]]:
    """Return each operator's routes, and warnings about them."""
    mixes = {operator: settings.mix_for(operator) for operator in get_args(AgentOperator)}
    entries = list(dict.fromkeys(entry for mix in mixes.values() for entry in mix))
    found = {entry: _route(entry, environment) for entry in entries}
    routes = {operator: [found[entry] for entry in mix] for operator, mix in mixes.items()}

    programs = {start.origin: start.code[problem.solution[0]] for start in starts}
    for path, raw in programs.items():
        try:
            markers.blocks(decode(raw))
        except markers.MarkerError as error:
            raise InvalidArgument(f"{path}: {error}. Markers go in pairs, not nested.") from None
    if all(route.agent == "mutate" for route in routes["draft"]):
        require_editable(problem.solution[0], programs)
    _refuse_keys("on_finish", settings.on_finish, environment)
    warnings = [warning for entry in entries for warning in _unused_keys(entry)]
    warnings += [warning for route in distinct(routes) for warning in check_cap(route, settings)]
    return routes, list(dict.fromkeys(warnings))


def defaults_for(routes: Routes, stated: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults that depend on the agents, and insist on a limit if those cost."""
    used = distinct(routes)
    defaults: dict[str, Any] = {}
    budget = stated.get("budget", {})
    if paid := next((route for route in used if route.payer), None):
        if not any(budget.get(key) for key in ("total_s", "max_evaluations", "max_cost_usd")):
            raise InvalidArgument(
                f"{paid.label} is paid for by {paid.payer}, so the run needs a limit. Add"
                " --max-cost USD, --budget DURATION or --max-evaluations K."
            )
    elif not budget.get("total_s"):
        defaults["budget"] = {"total_s": _FREE_BUDGET_S}
    if all(route.direct for route in used) and "parallel_agents" not in stated.get(
        "concurrency", {}
    ):
        defaults["concurrency"] = {"parallel_agents": _DIRECT_JOBS}
    # Or a resume after a logout would move the bill to a key that happens to be set.
    coding = [route for route in used if route.uses_model and not route.direct]
    if coding and all(route.subscription for route in coding):
        defaults["agent_auth"] = "subscription"
    return defaults


def _route(entry: MixEntry, environment: Variables) -> Route:
    assert entry.agent
    _refuse_keys("agent_command", entry.agent_command, environment)
    if entry.agent_auth == "openrouter" and entry.agent in CODING_AGENTS:
        raise InvalidArgument(
            f"agent_auth: {entry.agent} cannot be billed through OpenRouter here. Use --agent"
            " openai --base-url https://openrouter.ai/api/v1, or --set agent_auth=auto."
        )
    return AGENTS[entry.agent].route(entry, environment).model_copy(update={"weight": entry.weight})


def _refuse_keys(key: str, command: str | None, environment: Variables) -> None:
    if command and any(secret in command for secret in secrets_in(environment, {})):
        raise InvalidArgument(
            f"{key} holds the value of one of your keys, and commands are stored. Name the"
            " variable in single quotes instead, so that the command's own shell expands it."
        )


def _unused_keys(entry: MixEntry) -> list[str]:
    unused = {"agent_command", *_OF_MODELS} - _USED_KEYS.get(entry.agent or "", _OF_MODELS)
    return [
        f"{key} has no effect, because the agent is {entry.agent}."
        for key in sorted(unused)
        if getattr(entry, key)
    ]


def check_cap(route: Route, settings: RunSettings) -> list[str]:
    cap = settings.budget.max_cost_usd
    unpriced = route.agent != "mutate" and not (route.price or route.reports_cost)
    remedy = "Give it with --set price.input=USD --set price.output=USD, for a million tokens"
    if unpriced and cap:
        remedy = remedy if route.uses_model else "hillclimbd cannot see what a command spends"
        raise InvalidArgument(
            f"--max-cost cannot hold, because {route.label} has no known price. {remedy}; or"
            " limit the run with --budget or --max-evaluations instead."
        )
    if unpriced and route.payer:
        return [f"{route.label} has no known price, so only its tokens are counted. {remedy}."]
    if not cap or not route.uses_model:
        return []
    if not route.direct:
        calls = settings.concurrency.parallel_searches * settings.concurrency.usual_places
        return [
            f"{route.agent} reports a request's cost only afterwards, so the run can overshoot"
            f" --max-cost by two model requests for each agent in flight ({calls} at most)."
        ]
    assert route.price
    most = route.price.of(
        Usage(input=_SMALL_PROMPT_BYTES, output=settings.generation.max_output_tokens)
    )
    if most >= cap:
        raise InvalidArgument(
            f"One call of {route.label} may cost ${most:.4f}, which leaves no room under"
            f" --max-cost {cap:g}. Raise that, or lower generation.max_output_tokens."
        )
    return []
