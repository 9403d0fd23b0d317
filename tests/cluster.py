"""A real Dask scheduler and its workers, in a network namespace of their own.

Run as a program, this enters the namespaces that stand for a network or for another host.
"""

import ctypes
import fcntl
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path

_NEW_MOUNTS, _NEW_NAME, _NEW_USER, _NEW_NETWORK = 0x20000, 0x4000000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_PATIENCE_S = 120


class Unsupported(Exception):
    pass


class Dask:
    def __init__(self, cpus, unseen=None):
        """Workers get these `cpus`. Those on other hosts find the folder `unseen` empty."""
        self.root = Path(tempfile.mkdtemp(prefix="dask-"))
        self.environment = {"PATH": os.defpath, "HOME": str(self.root)}
        self._cpus = cpus
        self._unseen = unseen or ""
        self._processes = []
        self._network = subprocess.Popen(
            [sys.executable, __file__, "network"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if not self._network.stdout.readline():
            self.close()
            raise Unsupported("needs the right to make a network namespace")
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        # Put this before a command.
        self.inside = [shutil.which("nsenter"), f"--target={self._network.pid}", "--net", *user]

    def scheduler(self, port=8786, protocol="tcp", **environment):
        flags = "--no-dashboard", "--dashboard-address=127.0.0.1:0", f"--protocol={protocol}"
        arguments = "scheduler", "--host=127.0.0.1", f"--port={port}", *flags
        started = self._start([sys.executable], arguments, environment)
        started.address = f"{protocol}://127.0.0.1:{port}"
        return started

    def worker(
        self, scheduler, host=None, cpu_model="Usual CPU", threads=2, flags=(), **environment
    ):
        """Without a `host`, it is on this machine. Call `ready` on what this returns."""
        folder = tempfile.mkdtemp(dir=self.root)
        prefix = [shutil.which("taskset"), "--cpu-list", ",".join(map(str, self._cpus))]
        if host:
            prefix += [sys.executable, __file__, "host", host, cpu_model, folder, self._unseen]
        plain = "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        sizes = f"--nthreads={threads}", f"--local-directory={folder}"
        arguments = "worker", scheduler.address, "--host=127.0.0.1", *plain, *sizes
        started = self._start([*prefix, sys.executable, *flags], arguments, environment)
        started.folder = Path(folder)
        return started

    def _start(self, python, arguments, environment):
        command = [*self.inside, *python, "-m", "dask", *arguments]
        self._processes.append(_Process(command, self.environment | environment, self.root))
        return self._processes[-1]

    def close(self):
        for process in reversed(self._processes):
            process.stop()
        self._network.communicate()
        shutil.rmtree(self.root)


class _Process(subprocess.Popen):
    def __init__(self, command, environment, folder):
        super().__init__(command, env=environment, cwd=folder, stderr=subprocess.PIPE, text=True)
        self.log = []
        self._ready = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.stderr:
            for line in self.stderr:
                self.log.append(line)
                if re.search("Scheduler at:|Registered to:", line):
                    self._ready.set()
        self._ready.set()

    def ready(self):
        assert self._ready.wait(_PATIENCE_S)
        assert self.poll() is None, "".join(self.log)
        return self

    def stop(self):
        """Our process beside it shares its log, whose end says that both are gone."""
        self.kill()
        self.wait()
        self._reader.join(_PATIENCE_S)
        assert not self._reader.is_alive(), "a process outlived its worker"


def _unshare(kinds):
    libc, uid, gid = ctypes.CDLL(None), os.geteuid(), os.getegid()
    if libc.unshare(kinds | (_NEW_USER if uid else 0)):
        sys.exit(1)
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    return libc


def _hold_network():
    _unshare(_NEW_NETWORK)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    print("ready", flush=True)
    with suppress(KeyboardInterrupt):
        sys.stdin.read()


def _become_host(name, cpu_model, folder, unseen, *command):
    libc = _unshare(_NEW_MOUNTS | _NEW_NAME)

    def mount(source, target, kind, flags):
        assert not libc.mount(os.fsencode(source), os.fsencode(target), kind, flags, None)

    socket.sethostname(name)
    mount("none", "/", None, _RECURSIVE | _PRIVATE)
    facts = {
        "/proc/sys/kernel/random/boot_id": str(uuid.uuid5(uuid.NAMESPACE_DNS, name)),
        "/proc/cpuinfo": f"model name\t: {cpu_model}",
    }
    for path, text in facts.items():
        (own := Path(folder, os.path.basename(path))).write_text(f"{text}\n")
        mount(own, path, None, _BIND)
    if unseen:
        mount("tmpfs", unseen, b"tmpfs", 0)
    os.execv(command[0], command)


if __name__ == "__main__":
    {"network": _hold_network, "host": _become_host}[sys.argv[1]](*sys.argv[2:])
