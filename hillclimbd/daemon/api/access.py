"""Identifies the caller by its socket credentials, and checks its permissions."""

import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import PermissionDenied
from hillclimbd.daemon.host.accounts import Account, group_id, user_name
from hillclimbd.daemon.services import Services
from hillclimbd.model.machine import Access
from hillclimbd.model.run import User

_SO_PEERGROUPS = 59
# The most that Python's getsockopt can return.
_GROUPS_BYTES = 1024


@dataclass(frozen=True)
class Peer:
    user: User
    pid: int
    # Asked each time, since a reload may take the right away from an open connection.
    is_admin: Callable[[], bool]

    def may_see(self, uid: int) -> bool:
        return self.is_admin() or uid == self.user.uid

    def may_see_name(self, user: str) -> bool:
        return self.is_admin() or user == self.user.name

    def require_admin(self, action: str) -> None:
        if not self.is_admin():
            raise PermissionDenied(f"Only root and access.admins may {action}. Ask one of them.")


@dataclass(frozen=True)
class Credentials:
    """The caller's ids, as the kernel recorded them when it connected."""

    pid: int
    uid: int
    groups: tuple[int, ...]

    @classmethod
    def of(cls, connection: socket.socket) -> "Credentials":
        ask = connection.getsockopt
        pid, uid, gid = struct.unpack("iII", ask(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        groups = [gid]
        with suppress(OSError):  # Too many to fit. The name service knows them too.
            groups += memoryview(ask(socket.SOL_SOCKET, _SO_PEERGROUPS, _GROUPS_BYTES)).cast("I")
        return cls(pid, uid, tuple(dict.fromkeys(groups)))


class AccessControl:
    def __init__(self, services: Services, shared: bool) -> None:
        self._services = services
        self._runners = services.runners
        self._shared = shared
        self._owner = User(uid=os.getuid(), name=user_name(os.getuid()))

    async def admit(self, caller: Credentials) -> Peer:
        if caller.uid == self._owner.uid:
            return Peer(self._owner, caller.pid, lambda: True)
        if not self._shared:
            raise PermissionDenied(
                f"This daemon serves {self._owner.name} alone. Unset HILLCLIMB_SOCKET and"
                " HILLCLIMB_HOME to use your own."
            )
        account = await run_sync(self._check, caller, self._services.settings.access)
        self._runners.notice_groups(account.uid, account.groups)
        user = User(uid=account.uid, name=account.name)
        return Peer(user, caller.pid, lambda: user.name in self._services.settings.access.admins)

    def _check(self, caller: Credentials, access: Access) -> Account:
        account = self._runners.accounts.look_up(caller.uid, caller.groups)
        # The account's groups count too, so that a new member need not log in again.
        groups = account.groups + caller.groups
        is_member = access.group is None or group_id(access.group) in groups
        if not (is_member or account.name in access.admins):
            raise PermissionDenied(
                f"Only members of the group {access.group} may use this daemon. An administrator"
                f" can add you: usermod -aG {access.group} {account.name}"
            )
        self._runners.accounts.remember(account)
        return account
