"""Running one replicate on a cluster's worker, and saving its outputs in the run's folder."""

import asyncio
import base64
import json
import secrets
import stat
from pathlib import Path
from typing import Any

import anyio
from anyio.to_thread import run_sync
from distributed.client import FutureCancelledError

from hillclimb_client.protocol.errors import Unavailable
from hillclimbd.model.cluster import RemoteReplicate, RunOnWorker, SnapshotId, WorkerResult
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.steps import Assignment
from hillclimbd.rpc.link import Emit
from hillclimbd.runner.cluster import archives, dask_plugin
from hillclimbd.runner.cluster.session import DaskSession, cause_in
from hillclimbd.runner.cluster.snapshot_transfer import SnapshotTransfer
from hillclimbd.runner.problems.result import RESULT_FILE
from hillclimbd.runner.workspace import run_folder
from hillclimbd.runner.workspace.candidate_store import CandidateStore
from hillclimbd.runner.workspace.run_folder import SOLUTION_LOG, VERIFIER_LOG, Workspace

# How long to wait for confirmation that a cancelled replicate's processes are gone.
_ENDING_S = 5.0


class Dispatcher:
    """One run's replicates on one connection."""

    def __init__(
        self, session: DaskSession, transfer: SnapshotTransfer, environment: dict[str, str]
    ) -> None:
        self._session = session
        self._transfer = transfer
        self._environment = environment
        self._topic = f"hillclimb-{secrets.token_hex(8)}"
        # By task: each place where it has started, and None once it has been ended there.
        self._places: dict[str, list[dask_plugin.Json | None]] = {}
        session.client.subscribe_topic(self._topic, self._hear)

    async def run(self, step: RemoteReplicate, emit: Emit) -> Measurement | None:
        request = await self._request(step)
        wanted = [RESULT_FILE, VERIFIER_LOG, SOLUTION_LOG, *step.context.problem.output_artifacts]
        session, untried, supplied = self._session, dict.fromkeys(step.workers), None
        while usable := [each for each in untried if each in session.workers]:
            asked_at = anyio.current_time()
            reply = await self._submit(request, wanted, [supplied] if supplied else usable, emit)
            if reply is None:
                break
            address, supplied = reply["worker"], None
            if "result" not in reply:
                session.record_failure(address, cause_in(reply))
            elif (result := WorkerResult.model_validate(reply["result"])).measurement:
                session.record_success(address)
                await run_sync(_save_outputs, step, reply["files"], reply["left"])
                return result.measurement
            elif result.missing and await self._supply(address, result.missing, asked_at):
                supplied = address
                continue
            untried.pop(address, None)
        return None

    async def _supply(self, address: str, missing: list[SnapshotId], missed_at: float) -> bool:
        for snapshot in missing:
            if failure := await self._transfer.deliver(snapshot, address, missed_at):
                cause = f"the problem cannot be stored there: {failure}"
                self._session.record_failure(address, cause)
                return False
        return True

    async def _request(self, step: RemoteReplicate) -> str:
        views = dict.fromkeys([run_folder.PUBLIC, *run_folder.views_of(step)])
        call = RunOnWorker(
            **step.essentials(),
            terms=step.terms,
            snapshots=[await self._transfer.snapshot(view) for view in views],
            code=await run_sync(_encoded_files, step),
            hidden=self._transfer.hidden,
            environment=self._environment,
        )
        return json.dumps(call.model_dump())

    async def _submit(
        self, request: str, wanted: list[str], workers: list[str], emit: Emit
    ) -> dask_plugin.Json | None:
        """Dask chooses a worker, and another if it loses that. None means that we lost Dask."""
        session, key = self._session, f"{dask_plugin.KEY_PREFIX}{secrets.token_hex(8)}"
        if session.lost or session.client.status != "running":
            return None
        places = self._places[key] = []
        future = session.client.submit(
            dask_plugin.run_replicate, key, self._topic, request, wanted, key=key, workers=workers
        )
        outcome = asyncio.ensure_future(_outcome(future))
        outcome.add_done_callback(lambda _: session.changed.fire())
        try:
            shown = 0
            while not outcome.done():
                seen = session.changed.count
                if len(places) > shown and places[(shown := len(places)) - 1]:
                    await emit(places[-1])
                if session.lost:
                    return None
                if not any(each in session.workers for each in workers):
                    raise Unavailable("The cluster lost the workers that a replicate was sent to.")
                await session.changed.wait(seen)
            return outcome.result()
        finally:
            ended = outcome.done()
            outcome.cancel()
            future.release()
            with anyio.move_on_after(_ENDING_S, shield=True):
                while not ended and places and places[-1] and self._still_has(places[-1]):
                    await session.changed.wait()
            del self._places[key]

    def _still_has(self, place: dask_plugin.Json) -> bool:
        workers = () if self._session.lost else self._session.workers.values()
        return any(each.machine == place["machine"] for each in workers)

    def _hear(self, event: tuple[float, dask_plugin.Json]) -> None:
        _, message = event
        if message["key"] in self._places:
            self._places[message["key"]].append(message["place"])
            self._session.changed.fire()


def _encoded_files(step: Assignment) -> dict[str, str]:
    Workspace.at(step.context.folder).require()
    tree = CandidateStore(step.context).load(step.search, step.candidate)
    return {path: base64.b64encode(blob.read()).decode() for path, blob in tree.items()}


async def _outcome(future: Any) -> dask_plugin.Json | None:
    try:
        return dict(await future)
    except FutureCancelledError:
        return None
    except Exception as error:  # noqa: BLE001 - Dask raises here whatever was raised there.
        raise Unavailable(f"A replicate failed on the cluster: {error!r:.300}.") from None


def _save_outputs(step: Assignment, outputs: list[archives.Chunk], left: list[str]) -> None:
    workspace = Workspace.at(step.context.folder)
    folder = workspace.replicate(step.search, step.candidate, step.trial, step.split, step.seed)
    workspace.lay_out(folder, run_folder.views_of(step)[-1])
    if left:
        limit = f"{archives.MAX_RETURNED_BYTES >> 20} MiB or {archives.MAX_RETURNED_FILES} files"
        remark = f"\n[hillclimb: {', '.join(left):.500} did not come back, past {limit}]\n"
        outputs.append(archives.Chunk(VERIFIER_LOG, 0o644, remark.encode(errors="replace")))
    for name, mode, content in outputs:
        path = Path(name)
        if not (path.is_absolute() or ".." in path.parts or path.parts[0] in run_folder.LINKS):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            archives.unpack(folder, [archives.Chunk(name, stat.S_IFREG | mode & 0o777, content)])
