"""Recognising files that hold credentials. No copy of a repository has them."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from hillclimb_client.protocol.locations import PROJECT_FILE
from hillclimbd.runner.environment.credentials import holds_key

# Our own settings are among these, since they may name the holdout.
_ALWAYS = (".env", PROJECT_FILE)
_UNLESS_TRACKED = re.compile(
    r"\.env[._-](?!example|sample|template).*|.*\.env|\.envrc|\.(netrc|npmrc|pypirc|pgpass)"
    r"|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)|.*\.(key|p12|pfx|jks|keystore|tfvars|secrets?)"
    r"|(.*[._-])?(secrets?|credentials?|passwords?|api[_-]?keys?|service[_-]account)"
    r"(\.(json|ya?ml|toml|ini|cfg|txt))?|\.?token(\.(json|txt))?",
    re.IGNORECASE,
)
_LARGEST_READ_BYTES = 1 << 16


def is_secret_name(path: str, tracked: bool = False) -> bool:
    name = os.path.basename(path)
    return name in _ALWAYS or (not tracked and bool(_UNLESS_TRACKED.fullmatch(name)))


def is_secret(path: str, tracked: bool, keys: Sequence[str]) -> bool:
    """What has been committed is shared already. `keys` are those in the user's environment."""
    if is_secret_name(path, tracked):
        return True
    with suppress(OSError):
        if not tracked and os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_READ_BYTES:
            with open(path, encoding="latin-1") as file:
                text = file.read()
            return "\0" not in text and (holds_key(text) or any(key in text for key in keys))
    return False
