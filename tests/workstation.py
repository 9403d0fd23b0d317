"""A root daemon and several Unix users, whose accounts exist only in a private mount namespace."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from harness import Lab, RawConnection, address_of, below, notifications

import hillclimbd

# Carol is no member of the daemon's group, and Dora is its admin.
UIDS = {"alice": 42001, "bob": 42002, "carol": 42003, "dora": 42004}
GROUPS = {"climbers": (42100, "alice,bob"), "geometers": (42101, "alice")}

_NEW_MOUNT_NAMESPACE = 0x20000
_libc = ctypes.CDLL(None, use_errno=True)


def _mount(*arguments, **options):
    subprocess.run(["mount", *map(str, arguments)], check=True, **options)


@contextmanager
def private_mounts():
    """This thread, and what it starts, gets mounts of its own."""
    here = os.getcwd()
    with open("/proc/thread-self/ns/mnt", "rb") as original:
        if os.getuid() != 0 or _libc.unshare(_NEW_MOUNT_NAMESPACE):
            pytest.skip("needs root, with the right to make a mount namespace")
        try:
            _mount("--make-rprivate", "/")
            yield
        finally:
            assert not _libc.setns(original.fileno(), _NEW_MOUNT_NAMESPACE)
            os.chdir(here)


def _open_the_installation_to_all():
    """Python or this checkout may lie below a folder such as /root. Cover it with an open one."""
    needed = {
        Path(p).resolve()
        for p in (sys.base_prefix, sys.prefix, Path(hillclimbd.__file__).parents[1])
    }
    above = {folder for path in needed for folder in (path, *path.parents)}
    for closed in sorted(folder for folder in above if not folder.stat().st_mode & 0o001):
        descriptor = os.open(closed, os.O_PATH)
        children = [each for each in closed.iterdir() if closed in needed or each in above]
        kinds = {child: child.is_dir() for child in children}
        _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", closed)
        for child, is_folder in kinds.items():
            child.mkdir() if is_folder else child.touch()
            original = f"/proc/self/fd/{descriptor}/{child.name}"
            _mount("--no-canonicalize", "--rbind", original, child, pass_fds=[descriptor])
        os.close(descriptor)


class Colleague(Lab):
    """A lab whose commands run under another uid, against the shared daemon."""

    def __init__(self, root, name, socket):
        super().__init__(root)
        self.uid = UIDS[name]
        del self.environment["HILLCLIMB_HOME"]
        self.environment["HILLCLIMB_SOCKET"] = str(socket)
        self._socket = socket

    def start(self, *arguments, **options):
        for path in self.root, *below(self.root):
            if "runs" not in path.parts and path.lstat().st_uid == 0:
                os.chown(path, self.uid, self.uid, follow_symlinks=False)
        return super().start(*arguments, user=self.uid, group=self.uid, extra_groups=[], **options)

    def submit(self, agent, *flags, **options):
        return self.json("submit", "toy", "--agent-command", agent, *flags, **options)["run_id"]

    def connect(self):
        os.seteuid(self.uid)
        try:
            return RawConnection(self._socket)
        finally:
            os.seteuid(0)


class Workstation(Lab):
    """As a lab, this is root's own view of the daemon."""

    def __init__(self, root):
        super().__init__(root)
        self.socket = root / "run/hillclimbd.sock"
        self.environment["HILLCLIMB_SOCKET"] = str(self.socket)
        self.environment["DAEMONS_OWN"] = "secret"
        for name in UIDS:
            setattr(self, name, Colleague(root / "home" / name, name, self.socket))
        # As on many machines, nobody can list the homes.
        (root / "home").chmod(0o711)
        self._daemon = None

    def configure(self, **machine):
        super().configure(**{"access": {"group": "climbers", "admins": ["dora"]}} | machine)

    def boot(self):
        if self._daemon:
            self._daemon.wait()
        command = [sys.executable, "-m", "hillclimbd", "--socket", self.socket]
        with notifications() as manager, (self.state / "hillclimbd.log").open("a") as log:
            environment = self.environment | {"NOTIFY_SOCKET": address_of(manager)}
            self._daemon = subprocess.Popen(
                command, env=environment, stderr=log, umask=0o077, cwd="/"
            )
            assert manager.recv(100) == b"READY=1"

    def close(self):
        try:
            super().close()
        finally:
            self._daemon.kill()
            self._daemon.wait()
            for name in UIDS:
                getattr(self, name).close_checkpoints()


@contextmanager
def workstation():
    with ExitStack() as stack:
        # pytest's own folders are closed to other users.
        root = Path(tempfile.mkdtemp(prefix="workstation-"))
        stack.callback(shutil.rmtree, root)
        root.chmod(0o755)
        stack.enter_context(private_mounts())
        _open_the_installation_to_all()
        accounts = {
            "passwd": [
                f"{n}:x:{uid}:{uid}::{root}/home/{n}/user:/bin/sh" for n, uid in UIDS.items()
            ],
            "group": [f"{name}:x:{gid}:{members}" for name, (gid, members) in GROUPS.items()],
        }
        for name, lines in accounts.items():
            (root / name).write_text(Path("/etc", name).read_text() + "\n".join(lines) + "\n")
            _mount("--bind", root / name, f"/etc/{name}")
        machine = Workstation(root)
        stack.callback(machine.close)
        machine.boot()
        yield machine


@contextmanager
def small_disk(folder, options="size=8m"):
    folder.mkdir(parents=True)
    with private_mounts():
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
        yield
