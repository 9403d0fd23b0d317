"""File, signal and local-socket rules. See the kernel's userspace-api/landlock."""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from hillclimbd.runner.sandbox import kernel, path_access
from hillclimbd.runner.sandbox.messages import Rules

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

_DEVICES = (
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"),
    *("/dev/ptmx", "/dev/pts", "/dev/tty", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel"),
)
# Looking up a user or a host goes through these.
NAME_SERVICES = (
    *("/run/nscd", "/run/systemd/userdb", "/var/lib/sss/pipes", "/run/nslcd"),
    *("/run/systemd/resolve", "/run/avahi-daemon", "/run/samba/winbindd"),
)

_RULE = struct.Struct("=Qi")
_add_rule = kernel.bare_syscall(int, int, bytes, int)


@cache
def abi() -> int:
    """Return the kernel's Landlock version, or 0 if it has none."""
    try:
        return kernel.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def compile_rules(rules: Rules, private: list[str], may_write_proc: bool) -> int:
    """Return a descriptor for `restrict`. What the rules allow may lie inside what they hide."""
    version = abi()
    handled = _FIRST_ABI
    handled |= _REFER if version >= 2 else 0
    handled |= _TRUNCATE if version >= 3 else 0
    handled |= _RESOLVE_UNIX if version >= 9 else 0
    scopes = _SCOPE_SIGNALS | _SCOPE_ABSTRACT_SOCKETS if version >= 6 else 0
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = kernel.syscall(_CREATE_RULESET, attributes, len(attributes), 0)

    # A link among these needs no rule: the place that it points to decides.
    _allow(ruleset, _all_but(rules["hidden"]), _READ, os.O_NOFOLLOW)
    _allow(ruleset, rules["listable"], _READ_DIR)
    _allow(ruleset, rules["readable"], _READ)
    # Without the right to make device files, root cannot reach the disk through one.
    everything = handled & ~(_MAKE_CHAR | _MAKE_BLOCK)
    _allow(ruleset, [*rules["writable"], *devices()], everything)
    # Real folders are mounted below these. A step's own sockets need no right.
    _allow(ruleset, private, everything & ~_RESOLVE_UNIX)
    if may_write_proc:  # CUDA names its threads there.
        _allow(ruleset, ["/proc"], handled & (_WRITE_FILE | _TRUNCATE))
    if handled & _RESOLVE_UNIX:
        _allow(ruleset, [*NAME_SERVICES, *rules["sockets"]], _RESOLVE_UNIX)
    return ruleset


@cache
def devices() -> set[str]:
    return {*_DEVICES, *(f"/dev/{name}" for name in os.listdir("/dev") if "nvidia" in name)}


def restrict(ruleset: int) -> None:
    """Confine this process for good."""
    kernel.syscall(_RESTRICT_SELF, ruleset, 0)


def _all_but(hidden: list[str]) -> Iterator[str]:
    """Landlock only allows, so a path is hidden by allowing its siblings at every level."""
    targets = path_access.existing(hidden)
    # The folders above a target, each with those of them that are in it.
    above: dict[str, set[str]] = {}
    for path in targets:
        while path != "/":
            parent = path.rpartition("/")[0] or "/"
            above.setdefault(parent, set()).add(path)
            path = parent
    pending = [] if "/" in targets else ["/"]
    while pending:
        folder = pending.pop()
        if folder not in above:
            yield folder
            continue
        # A folder such as /home may be open to pass through, and not to list.
        children = above[folder]
        with suppress(OSError), os.scandir(folder) as entries:
            children.update(entry.path for entry in entries if not entry.is_symlink())
        pending += children - targets


def _allow(ruleset: int, paths: Iterable[str], rights: int, flags: int = 0) -> None:
    for path in paths:
        try:
            descriptor = os.open(path, os.O_PATH | flags)
        except OSError:
            continue
        # A file refuses a folder's rights, and the kernel's own, such as namespaces, refuse both.
        for asked in rights, rights & _OF_FILES:
            rule = _RULE.pack(asked, descriptor)
            if _add_rule(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0) == 0:
                break
        os.close(descriptor)
