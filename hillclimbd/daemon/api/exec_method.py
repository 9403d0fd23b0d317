"""The method that leases cores to a caller's own command."""

from pydantic import Field, field_validator

from hillclimb_client.protocol.wording import clip, inert
from hillclimbd.daemon.api import requests
from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.runs.exec_leases import Execs
from hillclimbd.model.base import Count, Model, PositiveCount, Size
from hillclimbd.model.settings import Needs
from hillclimbd.model.validation import validate
from hillclimbd.model.visible_gpus import parse_visible_gpus
from hillclimbd.rpc.link import Emit

_LABEL_WIDTH = 40
_LEAST_MEMORY_BYTES = 16 << 20


class _Flags(Model):
    """The amounts under the names of the command's flags, so that errors name those."""

    cpus: PositiveCount = Field(alias="--cpus")
    gpus: Count = Field(alias="--gpus")
    memory: Size | None = Field(alias="--memory")

    @field_validator("memory", mode="before")
    @classmethod
    def _has_a_unit(cls, size: object) -> object:
        if isinstance(size, str) and size.isdecimal() and int(size) < _LEAST_MEMORY_BYTES:
            raise ValueError(f"{size} bytes is too little; give it with a unit, such as 2G")
        return size


async def lease_for_exec(
    execs: Execs, peer: Peer, pid: int, call: requests.Exec, emit: Emit
) -> requests.Leased:
    given = {"--cpus": call.cpus, "--gpus": call.gpus, "--memory": call.memory}
    flags = validate(_Flags, given, "exec")
    visible = parse_visible_gpus(call.visible_gpus)
    needs = Needs(flags.cpus, flags.memory or 0, flags.gpus, visible_gpus=visible)
    label = clip(inert(call.label), _LABEL_WIDTH)
    on = await execs.acquire(peer.user.name, pid, needs, label, emit)
    return requests.Leased(cores=on.cores, pin=on.pin, gpus=on.gpus, memory_bytes=on.memory_bytes)
