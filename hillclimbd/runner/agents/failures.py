"""One classification of failures, for every agent and provider."""

import re
import shlex

from hillclimbd.model.outcomes import Failure
from hillclimbd.model.routes import Route
from hillclimbd.runner.agents.base import Agent

_MAX_QUOTED_CHARACTERS = 400
SMALL_CONTEXT = (
    "Give the server a larger context (llama.cpp: -c; Ollama: OLLAMA_CONTEXT_LENGTH), or lower"
    " generation.max_output_tokens."
)

# Providers' error codes. Coding agents quote them in their prose, if at all.
_CODES: dict[Failure, str] = {
    "usage_window": "usage_limit_reached",
    "rate_limit": r"rate_limit_(exceeded|error)|(openrouter_)?in_flight_budget(_exhausted)?",
    "no_credit": r"insufficient_quota|billing_error|budget_exceeded|openrouter_\w+_(budget|limit)",
    "bad_login": "invalid_api_key|authentication_(error|failed)|API_KEY_INVALID",
    "refused": r"invalid_prompt|content_filter|(content|cyber|bio)_policy\w*|flagged_input"
    "|context_length_exceeded|exceed_context_size_error|request_too_large|string_too_long",
    "outage": "overloaded_error|server_is_overloaded|server_error|api_error",
}
# What each status can mean. The first holds, unless the wording shows another.
_STATUSES: dict[int, tuple[Failure, ...]] = {
    400: ("bad_request", "no_credit", "bad_login", "refused"),
    401: ("bad_login",),
    402: ("no_credit",),
    403: ("bad_request", "no_credit", "refused", "bad_login"),
    408: ("outage",),
    409: ("outage",),
    413: ("refused",),
    429: ("rate_limit", "usage_window", "no_credit"),
    500: ("outage",),
}
_UNREACHABLE = (
    r"connection (failed|refused|error)|unable to connect|error sending request|fetch failed"
    r"|ECONNREFUSED|ENOTFOUND"
)
# The first match wins: the text about a usage window also offers to sell credits.
_WORDINGS: tuple[tuple[Failure, str], ...] = (
    ("usage_window", r"usage limit|hit your [\w -]*limit"),
    # Gemini words a limit per minute like a spent quota, and then says when to retry.
    ("rate_limit", r"retry in \d|retryDelay"),
    ("no_credit", r"insufficient (quota|credit|balance)|credit balance|quota exceeded\. check"),
    ("no_credit", r"exceeded your current quota|(budget|key) limit exceeded"),
    ("refused", r"flagged|moderation|guardrail|usage polic|content filter|invalid prompt|refusal"),
    ("refused", r"prompt is too long|context (length|size|window)"),
    ("refused", r"output token maximum|reason: max_output_tokens"),
    (
        "bad_login",
        r"not logged in|sign in again|authenticat|(no|invalid) api.key|key not valid",
    ),
    ("rate_limit", r"rate limit|too many requests"),
    ("outage", r"overloaded|high demand|at capacity|server error|timed out|timeout"),
    ("outage", rf"disconnected|connection|network|terminated|{_UNREACHABLE}"),
)
_MEANINGS: dict[Failure, str] = {
    "rate_limit": "is rate limited",
    "usage_window": "has used up its usage window",
    "bad_login": "was refused its login",
    "no_credit": "is out of credit",
    "outage": "cannot reach its model",
    "bad_request": "had its request refused",
    "refused": "gave up on this prompt",
}


class CallFailed(Exception):
    def __init__(self, failure: Failure, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.failure = failure
        self.retry_after_s = retry_after_s
        self.unreachable = failure == "outage" and bool(re.search(f"(?i){_UNREACHABLE}", message))

    @classmethod
    def over_allowance(cls, allowance_usd: float | None) -> "CallFailed":
        return cls(
            "allowance", f"the agent spent its ${allowance_usd or 0:.2f} share of --max-cost"
        )


def classify(status: int | None, text: str, retry_after_s: float | None = None) -> Failure:
    """An error that is not known is a `bad_request`."""
    possible = (
        _STATUSES.get(min(status, 500), _STATUSES[400]) if status else ("bad_request", *_MEANINGS)
    )
    coded = (kind for kind, codes in _CODES.items() if re.search(rf"\b({codes})\b", text))
    worded = (kind for kind, words in _WORDINGS if re.search(words, text, re.IGNORECASE))
    found = next(coded, None) or next(filter(possible.__contains__, worded), possible[0])
    return "rate_limit" if retry_after_s and status == 402 else found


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
    elif failure == "refused" and re.search(r"(?i)context|too long", said):
        message += f" {SMALL_CONTEXT}"
    elif failure == "outage" and route.base_url:
        message += f" Check the server at {route.base_url}."
    return CallFailed(failure, message, retry_after_s)
