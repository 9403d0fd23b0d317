"""Confining one program: with namespaces and Landlock, or with Landlock alone."""

import os
import shlex
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from hillclimbd.runner.sandbox import caches, kernel, landlock, mounts, path_access, seccomp
from hillclimbd.runner.sandbox.access_tracker import AccessTracker
from hillclimbd.runner.sandbox.messages import Launch
from hillclimbd.runner.sandbox.namespaces import Namespaces

_SHARED_MEMORY = "/dev/shm"
# `DiskUsage` ends a step before its tmpfs is full.
_TMPFS_MARGIN_BYTES = 1 << 20


class Isolation:
    """One program's sandbox. It is built before the fork, and lasts until `held` ends."""

    def __init__(
        self, launch: Launch, temp: str, namespaces: Namespaces | None, held: ExitStack
    ) -> None:
        assert launch.rules
        rules, environment = launch.rules.copy(), launch.environment
        rules["writable"] = [*rules["writable"], temp]
        # The file system that takes what it writes in private folders.
        self.tmpfs: int | None = None
        real_root, replacement = None, rules.get("replacement")
        if replacement and not namespaces:  # The rules would let it write to the real folder.
            raise OSError("this step needs namespaces, which have since been refused")
        if namespaces:
            held.callback(os.close, real_root := os.open("/", os.O_PATH))
            held.enter_context(namespaces.for_step())
            if replacement:
                mounts.replace_folder(replacement)
            rules["readable"] = [*rules["readable"], *rules["sockets"]]
            rules["protected"] = [*rules["protected"], *caches.work_folders(environment)]
            size = str(launch.disk_bytes + _TMPFS_MARGIN_BYTES) if launch.disk_bytes else "100%"
            private = caches.private_folders(environment)
            layout, self.tmpfs = mounts.build_view(rules, private, temp, size)
            held.callback(os.close, self.tmpfs)
            for path in launch.absent:
                with suppress(OSError):
                    if layout.of(path) in ("overlay", "tmpfs"):
                        os.unlink(path)
            # The mounts hide what is to be hidden.
            rules["hidden"] = rules["readable"] = rules["listable"] = []
        else:
            rules["writable"].append(_SHARED_MEMORY)
            rules["hidden"] = [*rules["hidden"], *rules.get("crowded", ())]
            layout = path_access.resolve(rules)
        self.variables = caches.redirect(environment, layout, temp)
        self.variables |= _tool_options(launch, bool(namespaces))
        self.tracker = AccessTracker(launch, layout, temp, real_root)
        if not namespaces and _SHARED_MEMORY not in launch.rules["writable"]:
            held.callback(self.tracker.remove_made, f"{path_access.real(_SHARED_MEMORY)}/")

        self._listener_flags = seccomp.listener_flags() if launch.monitored else 0
        self._ruleset: int | None = None
        if landlock.abi():
            # Only the monitor keeps root from the kernel's settings.
            may_write_proc = bool(self._listener_flags) or os.geteuid() != 0
            private_folders = layout.having("overlay", "tmpfs")
            self._ruleset = landlock.compile_rules(rules, private_folders, may_write_proc)
            held.callback(os.close, self._ruleset)
        self._pinned = bool(launch.cpus)
        self._network: seccomp.Network = "any"
        if rules["offline"]:
            self._network = "loopback" if namespaces else "none"

    def actions(self, supervisor: socket.socket) -> list[Callable[[], object]]:
        """Return what confines a fork. The last one sends the supervisor a monitor's descriptor."""
        actions = [kernel.capability_dropper()] if os.geteuid() == 0 else []
        if self._ruleset is not None:
            actions.append(partial(landlock.restrict, self._ruleset))
        if seccomp.available():
            flags = self._listener_flags
            restrict = seccomp.compile_filter(self._pinned, self._network, bool(flags)).restrict

            def restrict_with_monitor() -> None:
                socket.send_fds(supervisor, [b"\0"], [restrict(flags)])

            actions.append(restrict_with_monitor if flags else restrict)
        return actions


def _tool_options(launch: Launch, has_namespaces: bool) -> dict[str, str]:
    """Return variables that keep common tools from tripping over what the sandbox hides."""
    assert launch.rules
    options = {}
    if not has_namespaces:
        # pytest lists every folder above its tests, and Landlock cannot allow that alone.
        options["PYTEST_ADDOPTS"] = f"--confcutdir={shlex.quote(launch.folder)}"
    if not has_namespaces or any(path.endswith("/.git") for path in launch.rules["hidden"]):
        options["GOFLAGS"] = "-buildvcs=false"
    added = {name: f"{each} {launch.environment.get(name, '')}" for name, each in options.items()}
    return added | {"GIT_OPTIONAL_LOCKS": "0"}
