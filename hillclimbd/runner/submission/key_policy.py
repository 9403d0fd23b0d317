"""Where a key or a login may go: to its own provider, or to a server that the user named."""

import shlex

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.routes import MixEntry, Route, distinct
from hillclimbd.model.run import RunContext
from hillclimbd.runner.agents import AGENTS, providers
from hillclimbd.runner.agents.base import Variables
from hillclimbd.runner.agents.providers import credential_of, keys_of
from hillclimbd.runner.submission.settings_layers import Layer, values_at

_ROUTE_SETTINGS = {"base_url", "api_key_env", "models"}


class KeyPolicy:
    """The servers and keys that the user named. Any others come from the problem's files."""

    def __init__(self, users: list[Layer], problems: list[Layer], environment: Variables) -> None:
        urls = [environment.get(each.url_variable, "") for each in AGENTS.values()]
        self.servers = {_server(url) for url in (*values_at(users, "base_url"), *urls) if url}
        self.key_variables = set(values_at(users, "api_key_env"))
        # With `agent_auth: subscription`, a login may go to any of the servers.
        self.subscription = "subscription" in values_at(users, "agent_auth")
        self.login_servers: set[str] = set()
        # A user who repeats the problem's servers also accepts the keys that it names for them.
        servers = set(map(_server, values_at(problems, "base_url")))
        if servers and servers <= self.servers:
            self.key_variables.update(values_at(problems, "api_key_env"))

    def accept_earlier(self, context: RunContext) -> None:
        """Stored settings do not say who stated them, so a resume goes by the stored routes."""
        nothing_from_problem = _ROUTE_SETTINGS.isdisjoint(context.problem.own_settings)
        for route in distinct(context.routes):
            if route.user_named or (route.user_named is None and nothing_from_problem):
                self.servers.add(_server(route.base_url))
                self.key_variables.add(route.key_variable or "")
            if route.user_named and _has_login(route):
                self.login_servers.add(_server(route.base_url))

    def apply(self, route: Route, entry: MixEntry) -> tuple[Route, list[str]]:
        """Return the route without any credential that it may not send, and a warning of that."""
        if not route.uses_model:
            return route, []
        url, key, default_url = route.base_url, route.key_variable, AGENTS[route.agent].default_url
        at_home = providers.is_own_provider(default_url, url)
        # An `api_key_env` that the user meant for a gateway is not for the agent's provider.
        named_server = _server(url) in self.servers or (
            at_home and not (entry.base_url and self.servers)
        )
        named_key = entry.api_key_env in (None, *self.key_variables, *keys_of(default_url))
        route = route.model_copy(update={"user_named": named_server and named_key})
        if not route.payer or key in keys_of(url) or (at_home and not entry.api_key_env):
            return route, []
        if not named_server:
            return _without_key(route)
        if not named_key:
            raise FailedPrecondition(
                f"Only the problem's files name {key} as the key, so it is not sent to"
                f" {url or route.agent}. To send it, add --set api_key_env={key}."
            )
        login_allowed = at_home or self.subscription or _server(url) in self.login_servers
        if _has_login(route) and not login_allowed:
            raise FailedPrecondition(
                f"Your {route.agent} login is not sent to {url} unless you add --set"
                " agent_auth=subscription. To pay by key, add --set agent_auth=api-key."
            )
        return route, []


def _without_key(route: Route) -> tuple[Route, list[str]]:
    url, key = route.base_url, route.key_variable
    typed = shlex.quote(url or "")
    message = (
        f"Only the problem's files name the server {url}, so {key or 'your login'} is not sent"
        f" there. To send it, add --base-url {typed} (with `resume`: --set base_url={typed})."
    )
    if own := keys_of(url):
        raise FailedPrecondition(f"{message} That provider's own key, {own[0]}, needs no flag.")
    if not AGENTS[route.agent].starts_without_key:
        raise FailedPrecondition(message)
    keyless = {"key_variable": None, "login_file": None, "payer": None, "subscription": False}
    return route.model_copy(update=keyless | {"credential": credential_of(url, "")}), [message]


def _has_login(route: Route) -> bool:
    return route.subscription or route.key_variable == providers.CLAUDE_LOGIN_VARIABLE


def _server(url: str | None) -> str:
    """The path counts, since a gateway may serve many tenants from one host."""
    return (url or "").rstrip("/").removesuffix("/v1")
