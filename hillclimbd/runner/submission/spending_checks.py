"""Default limits for a run's agents, and checks that its cost cap can hold."""

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.layer_merging import merge
from hillclimbd.model.routes import Route, Routes, Usage, all_direct, distinct
from hillclimbd.model.settings import RunSettings
from hillclimbd.runner.submission.settings_layers import Layer

_FREE_BUDGET_S = 600
_DIRECT_JOBS = 10
_SMALL_PROMPT_BYTES = 4000


def with_defaults(stated: Layer, routes: Routes) -> Layer:
    """Add the defaults that depend on the agents, and require a limit for paid ones."""
    used = distinct(routes)
    defaults: Layer = {}
    budget, concurrency = stated.get("budget", {}), stated.get("concurrency", {})
    if paid := next((route for route in used if route.payer), None):
        if not any(budget.get(key) for key in ("total_s", "max_evaluations", "max_cost_usd")):
            raise InvalidArgument(
                f"{paid.label} is paid for by {paid.payer}, so the run needs a limit. Add"
                " --max-cost USD, --budget DURATION or --max-evaluations K."
            )
    # In a dry run, a model's route lacks a credential if it is not known yet who would pay.
    elif not budget.get("total_s") and all(r.credential for r in used if r.uses_model):
        defaults["budget"] = {"total_s": _FREE_BUDGET_S}
    if all_direct(routes) and "parallel_agents" not in concurrency:
        defaults["concurrency"] = {"parallel_agents": _DIRECT_JOBS}
    # Otherwise a resume after a logout would move the bill to a key that happens to be set.
    coding = [route for route in used if route.kind == "coding"]
    if coding and all(route.subscription for route in coding):
        defaults["agent_auth"] = "subscription"
    return merge(stated, defaults)


def check_cap(route: Route, settings: RunSettings) -> list[str]:
    cap = settings.budget.max_cost_usd
    unpriced = route.kind != "blind" and not (route.price or route.reports_cost)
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
        calls = settings.concurrency.parallel_searches * settings.concurrency.usual_jobs
        return [
            f"{route.agent} reports a request's cost only afterwards, so the run can overshoot"
            f" --max-cost by two model requests for each agent in flight ({calls} at most)."
        ]
    assert route.price
    usage = Usage(input=_SMALL_PROMPT_BYTES, output=settings.generation.max_output_tokens)
    if (most := route.price.of(usage)) >= cap:
        raise InvalidArgument(
            f"One call of {route.label} may cost ${most:.4f}, which leaves no room under"
            f" --max-cost {cap:g}. Raise that, or lower generation.max_output_tokens."
        )
    return []
