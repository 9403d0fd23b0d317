"""The methods, as answered for one caller."""

import json
from typing import NoReturn, Protocol

import anyio

from hillclimb_client.errors import FailedPrecondition, PermissionDenied
from hillclimbd.api import requests
from hillclimbd.api.candidates import CandidateReader
from hillclimbd.engine import reports
from hillclimbd.engine.admission import Admission
from hillclimbd.engine.registry import Listing, Registry
from hillclimbd.engine.verify import verify
from hillclimbd.host.neighbours import neighbour_warnings
from hillclimbd.model.calls import Done
from hillclimbd.model.run import User
from hillclimbd.model.status import DaemonStatus, MachineStatus, RunStatus, Tried, Verification
from hillclimbd.model.steps import Examine, Load
from hillclimbd.rpc import Emit, Methods

# A follower gets a busy run's status this often at most.
_STATUS_PAUSE_S = 0.1


class Control(Protocol):
    """The daemon itself, as far as callers can steer it."""

    def describe(self) -> DaemonStatus: ...

    def reload(self) -> None: ...

    def stop(self, drain: bool) -> None: ...


class Session:
    def __init__(
        self, user: User, registry: Registry, admission: Admission, control: Control
    ) -> None:
        self._user = user
        self._registry = registry
        self._admission = admission
        self._control = control

    def methods(self, inside_step: bool) -> Methods:
        methods = Methods()
        methods.add(requests.Doctor, self._doctor)
        methods.add(requests.Submit, self._submit)
        methods.add(requests.Resume, self._resume)
        methods.add(requests.Set, self._set)
        methods.add(requests.Stop, self._stop)
        methods.add(requests.Wait, self._wait)
        methods.add(requests.Status, self._status)
        methods.add(requests.List, self._list)
        methods.add(requests.Show, self._show)
        methods.add(requests.Ps, self._ps)
        methods.add(requests.Describe, self._describe)
        methods.add(requests.Reload, self._reload)
        methods.add(requests.Shutdown, self._shutdown)
        methods.add_stream(requests.Events, self._events)
        methods.add_stream(requests.Logs, self._logs)
        methods.add_stream(requests.Verify, self._verify)
        if inside_step:
            for call, _ in list(methods.table.values()):
                methods.add(call, _refuse_step)
        methods.add(requests.Try, self._try)
        return methods

    def _find(self, call: requests.OfRun) -> Listing:
        return self._registry.find(self._user.uid, call.run)

    async def _submit(self, call: requests.Submit) -> requests.Started:
        load = _load(call, call.seeds, searching=True)
        listing, warnings = await self._admission.submit(self._user, load, call.name, call.queue)
        return requests.Started(**dict(self._registry.status(listing)), warnings=warnings)

    async def _resume(self, call: requests.Resume) -> requests.Started:
        listing = self._find(call)
        warnings = await self._admission.resume(
            self._user, listing, call.settings, call.budget, call.environment, call.queue
        )
        return requests.Started(**dict(self._registry.status(listing)), warnings=warnings)

    async def _set(self, call: requests.Set) -> requests.Started:
        listing = self._find(call)
        warnings = await self._admission.change(self._user, listing, call.settings)
        return requests.Started(**dict(self._registry.status(listing)), warnings=warnings)

    async def _verify(self, call: requests.Verify, emit: Emit) -> Verification:
        load = _load(call, [call.solution] if call.solution else [], searching=False)
        return await verify(
            self._registry.services, self._user, load, call.repeat, call.holdout, emit
        )

    async def _stop(self, call: requests.Stop) -> requests.Runs:
        if call.all:
            own = self._registry.of_user(self._user.uid)
            listings = [each for each in own if each.live or each.alarm]
        else:
            listings = [self._find(call)]
        for listing in listings:
            self._registry.stop(listing, f"stopped by {self._user.name}", call.graceful)
        if not call.graceful:
            for listing in listings:
                await listing.at_rest()
        return requests.Runs(runs=self._registry.statuses(listings))

    async def _wait(self, call: requests.Wait) -> RunStatus:
        listing = self._find(call)
        await listing.at_rest()
        return self._registry.status(listing)

    async def _status(self, call: requests.Status) -> RunStatus:
        return self._registry.status(self._find(call))

    async def _list(self, _call: requests.List) -> requests.Runs:
        return requests.Runs(runs=self._registry.statuses(self._registry.of_user(self._user.uid)))

    async def _events(self, call: requests.Events, emit: Emit) -> RunStatus:
        """Each follower reads the journal at its own pace, so a slow one delays nobody."""
        listing, after = self._find(call), call.after
        with self._registry.reading(listing) as journal:
            while True:
                run = listing.live
                seen = run.revision if run else 0
                while lines := journal.lines(after):
                    await emit({"events": [json.loads(line.body) for line in lines]})
                    after = lines[-1].seq
                if not (call.follow and run):
                    return self._registry.status(listing)
                if call.status:
                    await emit({"status": self._registry.status(listing).model_dump()})
                    await anyio.sleep(_STATUS_PAUSE_S)
                if run.revision == seen:
                    await run.changed.wait()

    async def _show(self, call: requests.Show) -> requests.Shown:
        return await CandidateReader(self._registry, self._find(call), call.candidate).show()

    async def _logs(self, call: requests.Logs, emit: Emit) -> Done:
        reader = CandidateReader(self._registry, self._find(call), call.candidate)
        await reader.stream_logs(emit, call.follow)
        return Done()

    async def _try(self, call: requests.Try) -> Tried:
        if score := self._registry.services.tries.get(call.token):
            return await score()
        raise FailedPrecondition("This attempt has ended. Use `hillclimb verify` instead.")

    async def _doctor(self, call: requests.Doctor) -> requests.Diagnosis:
        examine = Examine(project=call.project, environment=call.environment)
        health = await self._registry.services.runners.call(self._user.uid, examine)
        daemon = self._control.describe()
        return requests.Diagnosis(**dict(health), daemon=daemon, warnings=neighbour_warnings())

    async def _ps(self, _call: requests.Ps) -> MachineStatus:
        return reports.machine_status(self._registry.services.scheduler)

    async def _describe(self, _call: requests.Describe) -> DaemonStatus:
        return self._control.describe()

    async def _reload(self, _call: requests.Reload) -> DaemonStatus:
        self._control.reload()
        return self._control.describe()

    async def _shutdown(self, call: requests.Shutdown) -> DaemonStatus:
        self._control.stop(call.drain)
        return self._control.describe()


async def _refuse_step(_call: object) -> NoReturn:
    raise PermissionDenied("An agent or a verifier may call nothing but `hillclimb try`.")


def _load(call: requests.OfProblem, seeds: list[str], searching: bool) -> Load:
    return Load(
        project=call.project,
        problem=call.problem,
        settings=call.settings,
        seeds=seeds,
        environment=call.environment,
        searching=searching,
    )
