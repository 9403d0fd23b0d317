"""The runner's entry point. A runner ends when its daemon does."""

import os
import socket
import sys
from contextlib import closing
from pathlib import Path

import anyio

from hillclimbd.rpc.link import Link, Server
from hillclimbd.rpc.socket_stream import SocketStream
from hillclimbd.runner.sandbox import kernel
from hillclimbd.runner.sandbox.spawner import Spawner
from hillclimbd.runner.service import Runner
from hillclimbd.system.logs import configure_logging

_MAX_STEP_BYTES = 1 << 26
# The scheduler is what limits the steps in progress.
_MAX_STEPS = 1 << 20


async def serve(daemon: socket.socket, runner: Runner, spawner: Spawner) -> None:
    """Return when the daemon is gone, and with it every step."""
    async with (
        Link.over(SocketStream(daemon), _MAX_STEP_BYTES) as link,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(spawner.dismiss_idle_supervisors)
        await tasks.start(runner.extensions.serve)
        await Server(link, runner.methods(), _MAX_STEPS).serve()
        tasks.cancel_scope.cancel()


def main() -> None:
    link, lifeline = map(int, sys.argv[1:3])
    state, private = map(Path, sys.argv[3:5])
    os.set_inheritable(link, False)
    kernel.prctl(kernel.PR_SET_NAME, b"hc-runner")
    kernel.wake_when_orphaned()
    configure_logging()
    # The SDKs would add headers from the daemon's own environment to requests for any server.
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        del os.environ[name]
    with closing(Spawner(lifeline)) as spawner:
        runner = Runner(spawner, state, private)
        daemon = socket.socket(fileno=link)
        anyio.run(serve, daemon, runner, spawner, backend_options={"use_uvloop": True})
