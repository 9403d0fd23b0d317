"""The well-known model providers, and finding a route's server and key in the environment."""

import hashlib
from collections.abc import Sequence
from urllib.parse import urlsplit

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.routes import MixEntry
from hillclimbd.model.validation import validate
from hillclimbd.runner.agents.base import Variables

# It holds a subscription's token, not an API key.
CLAUDE_LOGIN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"

_KEYS_BY_HOST = {
    "api.openai.com": ("OPENAI_API_KEY",),
    "api.anthropic.com": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "generativelanguage.googleapis.com": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "openrouter.ai": ("OPENROUTER_API_KEY",),
    "api.cerebras.ai": ("CEREBRAS_API_KEY",),
    "api.deepseek.com": ("DEEPSEEK_API_KEY",),
    "api.groq.com": ("GROQ_API_KEY",),
    "api.mistral.ai": ("MISTRAL_API_KEY",),
    "api.x.ai": ("XAI_API_KEY",),
}


def keys_of(url: str | None) -> tuple[str, ...]:
    """Return the variables that hold the keys of this server's provider, if it is well known."""
    return _KEYS_BY_HOST.get(_secure_host(url), ())


def is_own_provider(default_url: str | None, url: str | None) -> bool:
    """Whether requests to `url` go where an agent would send them with no `base_url`."""
    own = _secure_host(default_url)
    return url is None or (bool(own) and _secure_host(url) == own)


def credential_of(base_url: str | None, secret: str) -> str:
    """Return an id for a key or a login at one server, which does not reveal it."""
    server = urlsplit(base_url or "").netloc
    return hashlib.sha256(f"{server} {secret}".encode(errors="replace")).hexdigest()[:12]


def url_from(environment: Variables, variable: str) -> str | None:
    return validate(MixEntry, {"base_url": environment.get(variable) or None}, variable).base_url


def find_key(stated: MixEntry, usual: Sequence[str], environment: Variables) -> str | None:
    """Return the name of the first variable that holds a key."""
    if stated.api_key_env and not environment.get(stated.api_key_env, "").strip():
        raise FailedPrecondition(
            f"api_key_env names {stated.api_key_env}, which is not set. Set it, or put it in .env."
        )
    name = stated.api_key_env or next((n for n in usual if environment.get(n, "").strip()), None)
    if name and not (environment[name].isascii() and environment[name].strip().isprintable()):
        raise FailedPrecondition(f"{name} holds characters that no key has. Set it again.")
    return name


def _secure_host(url: str | None) -> str:
    parts = urlsplit(url or "")
    return parts.netloc.lower().removesuffix(":443") if parts.scheme == "https" else ""
