"""Having a cluster's worker run one replicate, and bringing home what it left."""

import asyncio
import base64
import json
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.to_thread import run_sync
from distributed.client import FutureCancelledError

from hillclimb_client.errors import Unavailable
from hillclimbd.model.cluster import Host, Hosted, RemoteReplicate, Visited
from hillclimbd.model.steps import Assignment
from hillclimbd.problems.result import RESULT_FILE
from hillclimbd.rpc import Emit
from hillclimbd.runner import code
from hillclimbd.runner.cluster import parcels, worker
from hillclimbd.runner.cluster.freight import Freight
from hillclimbd.runner.cluster.session import Session, error_in
from hillclimbd.runner.replicate import views_of
from hillclimbd.runner.workspace import LINKS, PUBLIC, SOLUTION_LOG, VERIFIER_LOG, Workspace

# For the word that a cancelled replicate's processes are gone.
_ENDING_S = 5.0


class Dispatcher:
    """One run's replicates on one connection."""

    def __init__(self, session: Session, freight: Freight, environment: dict[str, str]) -> None:
        self._session = session
        self._freight = freight
        self._environment = environment
        self._topic = f"hillclimb-{secrets.token_hex(8)}"
        # By task: each place where it has started, and None once it has been ended there.
        self._places: dict[str, list[worker.Json | None]] = {}
        session.client.subscribe_topic(self._topic, self._hear)

    async def run(self, step: RemoteReplicate, emit: Emit) -> Visited:
        request = await self._request(step)
        wanted = [RESULT_FILE, VERIFIER_LOG, SOLUTION_LOG, *step.site.problem.output_artifacts]
        untried = chosen = step.workers
        while untried:
            asked_at = anyio.current_time()
            reply = await self._submit(request, wanted, chosen, emit)
            if reply is None:
                break
            if "result" not in reply:
                error = error_in(reply)
                raise type(error)(f"On the worker {reply.get('worker')}: {error}")
            hosted = Hosted.model_validate(reply["result"])
            if hosted.measurement:
                await run_sync(_bring_home, step, reply["files"], reply["left"])
                return Visited(measurement=hosted.measurement)
            for parcel in hosted.missing:
                await self._freight.deliver(parcel, reply["worker"], asked_at)
            if not hosted.missing:
                untried = [each for each in untried if each != reply["worker"]]
            chosen = [reply["worker"]] if hosted.missing else untried
        return Visited(measurement=None)

    async def _request(self, step: RemoteReplicate) -> str:
        views = dict.fromkeys([PUBLIC, *views_of(step)])
        workspace = Workspace(step.site.folder)

        def read() -> code.Code:
            workspace.require()
            folder = workspace.candidate(step.search, step.candidate)
            return code.read_code(folder, step.site.problem.solution)

        written = await run_sync(read)
        host = Host(
            **step.essentials(),
            terms=step.terms,
            parcels=[await self._freight.parcel(view) for view in views],
            code={name: base64.b64encode(content).decode() for name, content in written.items()},
            environment=self._environment,
        )
        return json.dumps(host.model_dump())

    async def _submit(
        self, request: str, wanted: list[str], workers: list[str], emit: Emit
    ) -> worker.Json | None:
        """Dask chooses a worker, and another if it loses that. None means that we lost Dask."""
        session, key = self._session, f"{worker.KEY_PREFIX}{secrets.token_hex(8)}"
        if session.lost or session.client.status != "running":
            return None
        places = self._places[key] = []
        future = session.client.submit(
            worker.visit, key, self._topic, request, wanted, key=key, workers=workers
        )
        outcome = asyncio.ensure_future(_outcome(future))
        outcome.add_done_callback(lambda _: session.news.fire())
        try:
            shown = 0
            while not outcome.done():
                seen = session.news.count
                if len(places) > shown and places[(shown := len(places)) - 1]:
                    await emit(places[-1])
                if session.lost:
                    return None
                if not any(each in session.workers for each in workers):
                    raise Unavailable("The cluster lost the workers that a replicate was sent to.")
                await session.news.wait(seen)
            return outcome.result()
        finally:
            ended = outcome.done()
            outcome.cancel()
            future.release()
            with anyio.move_on_after(_ENDING_S, shield=True):
                while not ended and places and places[-1] and self._still_has(places[-1]):
                    await session.news.wait()
            del self._places[key]

    def _still_has(self, place: worker.Json) -> bool:
        workers = () if self._session.lost else self._session.workers.values()
        return any(each.machine == place["machine"] for each in workers)

    def _hear(self, event: tuple[float, worker.Json]) -> None:
        _, message = event
        if message["key"] in self._places:
            self._places[message["key"]].append(message["place"])
            self._session.news.fire()


async def _outcome(future: Any) -> worker.Json | None:
    try:
        return dict(await future)
    except FutureCancelledError:
        return None
    except Exception as error:  # noqa: BLE001 - Dask raises here whatever was raised there.
        raise Unavailable(f"A replicate failed on the cluster: {error!r:.300}.") from None


def _bring_home(step: Assignment, outputs: dict[str, bytes], left: list[str]) -> None:
    workspace = Workspace(step.site.folder)
    folder = workspace.replicate(step.search, step.candidate, step.trial, step.split, step.seed)
    workspace.lay_out(folder, views_of(step)[-1])
    if left:
        limit = f"{parcels.MAX_RETURNED_BYTES >> 20} MiB or {parcels.MAX_RETURNED_FILES} files"
        remark = f"\n[hillclimb: {', '.join(left):.500} did not come back, past {limit}]\n"
        outputs[VERIFIER_LOG] = outputs.get(VERIFIER_LOG, b"") + remark.encode(errors="replace")
    for name, content in outputs.items():
        path = Path(name)
        if not (path.is_absolute() or ".." in path.parts or path.parts[0] in LINKS):
            with suppress(FileExistsError):
                (folder / path).parent.mkdir(parents=True)
            (folder / path).write_bytes(content)
