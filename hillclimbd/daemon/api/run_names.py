"""Resolves a run's id, prefix or name among the runs that the caller may see."""

from hillclimb_client.protocol.errors import InvalidArgument, NotFound, PermissionDenied
from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.model.validation import did_you_mean


def find_run(registry: Registry, peer: Peer, reference: str) -> RunEntry:
    """`reference` is an id, a unique prefix of one, a run's name, or the caller's `latest`."""
    if exact := registry.entries.get(reference):
        if not peer.may_see(exact.uid):
            raise PermissionDenied(f"Run {reference} is another user's. Ask them, or an admin.")
        return exact
    own = registry.of_user(peer.user.uid)
    if reference == "latest":
        if not own:
            raise NotFound("You have no runs yet. Start one with `hillclimb submit PROBLEM`.")
        return own[-1]
    visible = [each for each in registry.entries.values() if peer.may_see(each.uid)]
    matches = _matching(reference, own) or _matching(reference, visible)
    if len(matches) > 1:
        some = ", ".join(each.run_id for each in matches[-3:])
        raise InvalidArgument(
            f"{reference!r} fits {len(matches)} runs ({some}). Give more of the id."
        )
    if not matches:
        hint = did_you_mean(reference, (each.run_id for each in own))
        raise NotFound(f"You have no run {reference!r}.{hint} `hillclimb list` shows your runs.")
    return matches[0]


def _matching(reference: str, entries: list[RunEntry]) -> list[RunEntry]:
    return [each for each in entries if each.run_id.startswith(reference)] or [
        each for each in entries if each.run_id.split("-", 2)[-1] == reference
    ]
