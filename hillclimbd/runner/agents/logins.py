"""Giving a coding agent a copy of the user's login, and nothing else from its folder.

Agents renew their tokens, and a provider may then revoke the old ones. So all calls share one copy,
in a folder where the agents' own locks work, and renewed tokens go back to the user's file.
"""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.sandbox.durable_files import write_durably
from hillclimbd.runner.sandbox.untrusted_files import Unusable, read_regular

_MAX_BYTES = 1 << 20
_SHORTEST_TOKEN = 16
_TOKEN_NAME = re.compile(r"(token|key|^access|^refresh)$")


def read_json(path: str | Path) -> dict[str, Any]:
    """Return a JSON object from the user's own files, or an empty one."""
    with suppress(OSError, ValueError):
        if isinstance(document := json.loads(read_regular(Path(path).resolve(), _MAX_BYTES)), dict):
            return document
    return {}


class LoginCopy:
    """Agents use `copy`. `record`, hidden from them, holds the login as of the last sync."""

    def __init__(self, record: Path, original: Path) -> None:
        self.record = record
        self.original = original
        self.copy = record.with_suffix("") / original.name

    def sync(self) -> list[str]:
        """Carry a change of either file to the other, and return the tokens now in use."""
        with suppress(OSError):
            return list(tokens_in(self._sync()))
        return []

    def end(self) -> None:
        self.sync()
        folders.remove(self.copy.parent)
        self.record.unlink(missing_ok=True)

    def _sync(self) -> dict[str, Any]:
        agreed, theirs = read_json(self.record).get("login"), read_json(self.original)
        if theirs != agreed:  # A new login, a logout, or a renewal by the user's own agent.
            self.copy.parent.mkdir(0o700, parents=True, exist_ok=True)
            target, login = self.copy, theirs
        elif (ours := self._read_copy()) != agreed and _is_renewal(agreed, ours):
            target, login = self.original.resolve(), ours
        else:
            return theirs
        write_durably(target, json.dumps(login).encode())
        record = {"original": str(self.original), "login": login}
        write_durably(self.record, json.dumps(record).encode())
        return login

    def _read_copy(self) -> Any:
        with suppress(Unusable, ValueError):
            return json.loads(read_regular(self.copy, _MAX_BYTES))
        return None


class Logins:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._users: Counter[str] = Counter()
        # A runner that was killed may have left a renewed token behind.
        for record in folder.glob("*.json"):
            if original := read_json(record).get("original"):
                LoginCopy(record, Path(original)).end()
        folders.remove(folder)

    @contextmanager
    def copy(self, login_file: str) -> Iterator[LoginCopy]:
        name = hashlib.sha256(os.fsencode(login_file)).hexdigest()[:12]
        login_copy = LoginCopy(self._folder / f"{name}.json", Path(login_file))
        self._users[name] += 1
        try:
            yield login_copy
        finally:
            self._users[name] -= 1
            if self._users[name]:
                login_copy.sync()
            else:
                login_copy.end()


def _is_renewal(old: Any, new: Any) -> bool:
    """Whether only tokens and times changed, so that an agent cannot add anything."""
    if isinstance(old, dict):
        kept = isinstance(new, dict) and all(_is_renewal(old[k], new.get(k)) for k in old)
        return kept and all(_is_plain(value) for key, value in new.items() if key not in old)
    return bool(old == new or (_is_plain(new) and (new or not old)))


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    # pi runs a key that begins with "!" as a command.
    return not isinstance(value, dict) and not str(value).startswith("!")


def tokens_in(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from tokens_in(inner, key.lower())
    elif isinstance(value, str) and len(value) >= _SHORTEST_TOKEN and _TOKEN_NAME.search(name):
        yield value
