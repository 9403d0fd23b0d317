"""The well-known providers of models, and which keys are their own."""

from urllib.parse import urlsplit

OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_URL = "https://api.anthropic.com"
# It holds a login, where the others hold keys.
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
_URL_BY_AGENT = {
    "openai": OPENAI_URL,
    "codex": OPENAI_URL,
    "anthropic": ANTHROPIC_URL,
    "claude-code": ANTHROPIC_URL,
}


def keys_of(url: str | None) -> tuple[str, ...]:
    """Return the variables that hold the keys of this server's provider, if it is well known."""
    return _KEYS_BY_HOST.get(_secure_host(url), ())


def usual_keys(agent: str) -> tuple[str, ...]:
    return keys_of(_URL_BY_AGENT.get(agent))


def is_own_provider(agent: str, url: str | None) -> bool:
    """Whether the agent's requests go where they would with no `base_url`."""
    own = _secure_host(_URL_BY_AGENT.get(agent))
    return url is None or (bool(own) and _secure_host(url) == own)


def _secure_host(url: str | None) -> str:
    parts = urlsplit(url or "")
    return parts.netloc.lower().removesuffix(":443") if parts.scheme == "https" else ""
