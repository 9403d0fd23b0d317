"""RPC handlers that steer a run. `session` registers each public method."""

from hillclimb_client.protocol.errors import InvalidArgument, PermissionDenied
from hillclimbd.daemon.api import requests
from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.api.candidates import CandidateReader
from hillclimbd.daemon.api.run_names import find_run
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.daemon.runs.steering import Steering


class SteeringMethods:
    def __init__(self, peer: Peer, registry: Registry) -> None:
        self._peer = peer
        self._registry = registry

    async def hint(self, call: requests.Hint) -> requests.StartedRun:
        entry, steering = self._find(call)
        return self._reply(entry, await steering.hint(call.text))

    async def remove_hint(self, call: requests.RemoveHint) -> requests.StartedRun:
        entry, steering = self._find(call)
        await steering.remove_hint(call.number)
        return self._reply(entry, [])

    async def focus(self, call: requests.Focus) -> requests.StartedRun:
        entry, steering = self._find(call)
        name = None if call.candidate is None else self._full_name(entry, call.candidate)
        return self._reply(entry, await steering.focus(name))

    async def reject(self, call: requests.Reject) -> requests.SteeredRun:
        entry, steering = self._find(call)
        name = self._full_name(entry, call.candidate)
        await steering.reject(name, call.why, call.undo, call.environment)
        return self._reply_about(entry, name)

    async def add(self, call: requests.Add) -> requests.SteeredRun:
        entry, steering = self._find(call)
        return self._reply_about(entry, await steering.add(call.path, call.environment))

    def _find(self, call: requests.OfRun) -> tuple[RunEntry, Steering]:
        """Not even an admin, whose text and code would reach the owner's agents and files."""
        entry = find_run(self._registry, self._peer, call.run)
        if entry.uid != self._peer.user.uid:
            raise PermissionDenied(f"Only its owner, {entry.owner.name}, may steer {entry.run_id}.")
        return entry, Steering(self._registry, entry)

    def _full_name(self, entry: RunEntry, reference: str) -> str:
        if "@" in reference:
            raise InvalidArgument("This acts on a whole candidate. Leave out the @ and its trial.")
        return CandidateReader(self._registry, entry, reference).name

    def _reply(self, entry: RunEntry, warnings: list[str]) -> requests.StartedRun:
        return requests.StartedRun(**dict(self._registry.status(entry)), warnings=warnings)

    def _reply_about(self, entry: RunEntry, candidate: str) -> requests.SteeredRun:
        returns = not entry.live or bool(entry.live.state.returns_to)
        status = dict(self._reply(entry, []))
        return requests.SteeredRun(**status, candidate=candidate, returns_to_rest=returns)
