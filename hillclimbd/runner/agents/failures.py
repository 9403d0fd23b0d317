"""One classification of failures, for every agent and provider."""

import re
import shlex

from hillclimbd.model.outcomes import Failure
from hillclimbd.model.routes import Route
from hillclimbd.runner.agents.base import Agent

_MAX_QUOTED_CHARACTERS = 400

# Wording comes before status, since 400 and 429 each stand for several things. The first match
# wins: the text about a usage window also offers to sell credits.
_WORDINGS: tuple[tuple[Failure, str], ...] = (
    ("usage_window", r"usage[ _]limit|hit your [\w -]*limit"),
    # Gemini words a limit per minute like a spent quota, and then says when to retry.
    ("rate_limit", r"retry in \d|retryDelay"),
    ("no_credit", r"insufficient[ _](quota|credit|balance)|credit balance|quota exceeded\. check"),
    ("no_credit", r"exceeded your current quota|billing_error"),
    ("bad_login", r"not logged in|sign in again|no api key|api key not valid|authentication_"),
)
_WORDINGS_WITHOUT_STATUS: tuple[tuple[Failure, str], ...] = (
    ("rate_limit", r"rate[ _]limit|too many requests"),
    ("outage", r"overloaded|high demand|disconnected|connection|network|terminated|timed out"),
    ("outage", r"error sending request|fetch failed|server[ _]error|api_error"),
)
_STATUSES: dict[int, Failure] = {
    401: "bad_login",
    402: "no_credit",
    403: "bad_login",
    408: "outage",
    409: "outage",
    429: "rate_limit",
}
_MEANINGS: dict[Failure, str] = {
    "rate_limit": "is rate limited",
    "usage_window": "has used up its usage window",
    "bad_login": "was refused its login",
    "no_credit": "is out of credit",
    "outage": "cannot reach its model",
    "bad_request": "had its request refused",
}


class CallFailed(Exception):
    def __init__(self, failure: Failure, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.failure = failure
        self.retry_after_s = retry_after_s

    @classmethod
    def over_allowance(cls, allowance_usd: float | None) -> "CallFailed":
        return cls(
            "allowance", f"the agent spent its ${allowance_usd or 0:.2f} share of --max-cost"
        )


def classify(status: int | None, text: str) -> Failure:
    wordings = _WORDINGS + (() if status else _WORDINGS_WITHOUT_STATUS)
    for failure, pattern in wordings:
        if re.search(pattern, text, re.IGNORECASE):
            return failure
    return _STATUSES.get(status or 400, "outage" if (status or 0) >= 500 else "bad_request")


def status_in(text: str) -> int | None:
    """Find the HTTP status in a coding agent's prose."""
    match = re.search(r"(?:^|status:? |API Error: )([45]\d\d)\b", text)
    return int(match[1]) if match else None


def provider_fault(
    agent: Agent, route: Route, failure: Failure, said: str, retry_after_s: float | None = None
) -> CallFailed:
    """Describe a provider's error, with its cause and its fix."""
    quoted = " ".join(said.split())[:_MAX_QUOTED_CHARACTERS]
    message = f'{route.label} {_MEANINGS[failure]}: "{quoted}".'
    if failure == "bad_login" and route.login_file:
        message += f" Log in again ({agent.login_command})."
    elif failure == "bad_login" and route.key_variable:
        message += f" Put a valid key in {route.key_variable}."
    elif failure == "bad_login" and route.user_named is False:
        message += (
            " It was sent no key, because only the problem's files name that server. To send"
            f" yours, resume with --set base_url={shlex.quote(route.base_url or '')}."
        )
    elif failure == "bad_login":
        message += " It was sent no key. Put one in the variable that api_key_env names."
        message += agent.keyless_advice
    elif failure == "no_credit":
        message += f" Add credit to {route.payer or 'the account'}."
    elif failure == "bad_request":
        message += " Check model, base_url and generation.*, which `resume --set` can change."
    elif failure == "outage" and route.base_url:
        message += f" Check the server at {route.base_url}."
    return CallFailed(failure, message, retry_after_s)
