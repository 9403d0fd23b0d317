"""Recognising a credential by its variable's name or value.

No such test is complete, so it is never the only guard: steps get an allowlist of variables. This
narrows that list further, and finds what to redact.
"""

import os
import re
from functools import lru_cache

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSW(OR)?D|PASSPHRASE|(API|SECRET|ACCESS|PRIVATE)_?KEY)"
    r"(\d*$|_(?!(?<=TOKEN_)(URL|LIMIT|LEN|COUNT|BUDGET)))"
    r"|(^|_)(KEYS?|PAT|PASS|PW|AUTH|JWT|CREDS|CREDENTIALS?|COOKIES?|DSN|WEBHOOK(_URL)?)(_?\d+)?$"
    r"|_PWD$",
    re.IGNORECASE,
)
# Not secret themselves, but they give access to a login.
_LOGIN_NAME = re.compile(r"_USERNAME$|^SSH_AUTH_SOCK$|__TLS__")
# A count or a switch, as in N_PASS=3.
_TRIVIAL_VALUE = re.compile(r"\d{1,3}|true|false", re.IGNORECASE)
_KEY = r"(sk-|[rs]k_live_|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|Bearer )[\w.-]{16,}"
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY"
_KNOWN_FORMAT = re.compile(f"{_KEY}$|{_PRIVATE_KEY}")
# Code that parses keys has the first line alone.
_KNOWN_FORMAT_IN_TEXT = re.compile(
    rf"""(?<![\w-]){_KEY}|{_PRIVATE_KEY}[A-Z ]*-----(\s|\\[rn]|["'+])*[A-Za-z][\w+/:-]{{7}}"""
)
_ONE_WORD = re.compile(r"[\w+=-][\w+=./-]*")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{24,}")
# Lmod keeps its state in these, in base64.
_ENCODED_STATE = "_ModuleTable"
# In a URL, a connection string or a list of options.
_EMBEDDED = re.compile(
    r"://[^/@\s:]*:([^/@\s]+)@|https?://([^/@\s:]+):?@"
    r"|(?:passw(?:or)?d|token|secret|api[_-]?key|[?&](?:key|sig))=([^\s&;]+)",
    re.IGNORECASE,
)
# Every step asks about each variable again, and the patterns are slow on long values.
_CACHED_VARIABLES = 4096


def is_credential(name: str, value: str) -> bool:
    return bool(_is_secret(name, value) or _LOGIN_NAME.search(name) or _embedded_secrets(value))


def holds_key(text: str) -> bool:
    return bool(_KNOWN_FORMAT_IN_TEXT.search(text))


def secret_parts(name: str, value: str) -> list[str]:
    """Return what to redact of a variable. The path of a key's file is no secret."""
    parts = list(_embedded_secrets(value))
    if _is_secret(name, value) and not (os.path.isabs(value) and os.path.exists(value)):
        parts.append(value.strip())
    return parts


@lru_cache(_CACHED_VARIABLES)
def _embedded_secrets(value: str) -> tuple[str, ...]:
    return tuple(map("".join, _EMBEDDED.findall(value)))


@lru_cache(_CACHED_VARIABLES)
def _is_secret(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name):
        return not _TRIVIAL_VALUE.fullmatch(value)
    if _KNOWN_FORMAT.match(value):
        return True
    runs = _LONG_RUN.findall(value) if _ONE_WORD.fullmatch(value) else []
    looks_random = any(not (run.isalpha() or run.isdigit()) for run in runs)
    return looks_random and not name.startswith(_ENCODED_STATE)
