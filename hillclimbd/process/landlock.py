"""File, signal and local-socket rules. See the kernel's userspace-api/landlock."""

import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from hillclimbd.process.kernel import syscall
from hillclimbd.process.messages import Rules

# These numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _RULE_PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_BLOCK = 1 << 6, 1 << 11
_REFER, _TRUNCATE, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 16
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1 << 0, 1 << 1

_FIRST_ABI = (1 << 13) - 1
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX

# Looking up a user name goes through these where accounts come from a directory service.
_NAME_SERVICES = ("/run/nscd", "/run/systemd/userdb", "/var/lib/sss/pipes")


def abi() -> int:
    """Return the kernel's Landlock version, or 0 if it has none."""
    try:
        return syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(rules: Rules) -> None:
    """Confine this process for good. What the rules allow may lie inside what they hide."""
    offline = rules["offline"]
    version = abi()
    handled = _FIRST_ABI
    handled |= _REFER if version >= 2 else 0
    handled |= _TRUNCATE if version >= 3 else 0
    handled |= _RESOLVE_UNIX if version >= 9 and offline else 0
    scopes = _SCOPE_SIGNALS | (_SCOPE_ABSTRACT_SOCKETS if offline else 0) if version >= 6 else 0
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = syscall(_CREATE_RULESET, attributes, len(attributes), 0)

    _allow(ruleset, _all_but(rules["hidden"]), _READ)
    _allow(ruleset, map(os.path.realpath, rules["listable"]), _READ_DIR)
    _allow(ruleset, map(os.path.realpath, rules["readable"]), _READ)
    # Without the right to make device files, root cannot reach the disk through one.
    _allow(ruleset, map(os.path.realpath, rules["writable"]), handled & ~(_MAKE_CHAR | _MAKE_BLOCK))
    if handled & _RESOLVE_UNIX:
        _allow(ruleset, _NAME_SERVICES, _RESOLVE_UNIX)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _all_but(hidden: list[str]) -> Iterator[str]:
    """Landlock only allows, so a path is hidden by allowing its siblings at every level."""
    targets = {os.path.realpath(path) for path in hidden if os.path.exists(path)}
    above: set[str] = set()
    for path in targets:
        while path != "/":
            path = os.path.dirname(path)
            above.add(path)
    pending = [] if "/" in targets else ["/"]
    while pending:
        folder = pending.pop()
        if folder not in above:
            yield folder
            continue
        # A folder such as /home may be open to pass through, and not to list.
        children = {path for path in above if os.path.dirname(path) == folder != path}
        with suppress(OSError), os.scandir(folder) as entries:
            children.update(entry.path for entry in entries)
        pending += children - targets


def _allow(ruleset: int, paths: Iterable[str], rights: int) -> None:
    for path in paths:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        mode = os.fstat(descriptor).st_mode
        # A link needs no rule: the place that it points to decides.
        if not stat.S_ISLNK(mode):
            rule = struct.pack(
                "=Qi", rights if stat.S_ISDIR(mode) else rights & _OF_FILES, descriptor
            )
            with suppress(OSError):  # The kernel's own files, such as namespaces, take no rules.
                syscall(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
        os.close(descriptor)
