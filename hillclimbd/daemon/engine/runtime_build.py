"""Asks the runner to build a run's virtual environment, and relays the progress."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from hillclimbd.daemon.services import StepSender
from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import BuildRuntime
from hillclimbd.rpc.link import Emit

BUILDING = "building the runtime"

_UNREAD_LINES = 1000


async def build_runtime(
    sender: StepSender,
    context: RunContext,
    on_progress: Callable[[str], None],
    environment: dict[str, str] | None = None,
) -> None:
    await sender.run_chore(
        BUILDING,
        lambda on: BuildRuntime(context=context, on=on, environment=environment),
        lambda line: on_progress(f"{BUILDING}: {line!s:.300}"),
    )


async def build_for_client(
    sender: StepSender, context: RunContext, emit: Emit, environment: dict[str, str] | None = None
) -> None:
    await emit(BUILDING)
    async with relaying(emit) as tell:
        await build_runtime(sender, context, tell, environment)


@asynccontextmanager
async def relaying(emit: Emit) -> AsyncIterator[Callable[[str], None]]:
    """A client that does not read the progress loses some of it, and delays nothing."""
    send, lines = anyio.create_memory_object_stream[str](_UNREAD_LINES)

    async def relay() -> None:
        with lines:
            async for line in lines:
                await emit(line)

    def offer(line: str) -> None:
        with suppress(anyio.WouldBlock, anyio.BrokenResourceError):
            send.send_nowait(line)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(relay)
        with send:
            yield offer
