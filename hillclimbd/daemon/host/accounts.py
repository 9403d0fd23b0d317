"""Looks up user accounts. The name service may be slow, so requests call this from a thread."""

import grp
import os
import pwd
from dataclasses import dataclass
from pathlib import Path

from hillclimb_client.protocol.errors import FailedPrecondition

_USUAL_PATH = "/usr/local/bin:/usr/bin:/bin"


class NoSuchUser(FailedPrecondition):
    """The account has been deleted."""


@dataclass(frozen=True)
class Account:
    uid: int
    name: str
    # The primary group comes first.
    groups: tuple[int, ...]
    home: str

    @property
    def environment(self) -> dict[str, str]:
        """The minimal environment of a login shell."""
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name, "PATH": _USUAL_PATH}


class Accounts:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def look_up(self, uid: int, callers_groups: tuple[int, ...] = ()) -> Account:
        """A uid without an account, as in a container, has the groups that it last called with."""
        try:
            entry = pwd.getpwuid(uid)
        except KeyError:
            return Account(uid, str(uid), callers_groups or self._recall(uid), home="/")
        groups = dict.fromkeys([entry.pw_gid, *os.getgrouplist(entry.pw_name, entry.pw_gid)])
        return Account(uid, entry.pw_name, tuple(groups), entry.pw_dir)

    def remember(self, account: Account) -> None:
        """Store the groups of a uid without an account, for runs that resume unattended."""
        if account.name == str(account.uid):
            draft = self._folder / f"{account.uid}.{os.urandom(4).hex()}"
            draft.write_text(" ".join(map(str, account.groups)))
            draft.replace(self._folder / f"{account.uid}.groups")

    def _recall(self, uid: int) -> tuple[int, ...]:
        try:
            return tuple(map(int, (self._folder / f"{uid}.groups").read_text().split(" ")))
        except (OSError, ValueError):
            raise NoSuchUser(f"There is no user with uid {uid} any more.") from None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def is_known(user: str) -> bool:
    """Whether this is what `user_name` calls some uid."""
    if user.isdecimal():
        return len(user) < 10 and user_name(int(user)) == user
    try:
        return bool(pwd.getpwnam(user))
    except (KeyError, ValueError):
        return False


def group_id(group: str) -> int | None:
    try:
        return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        return None
