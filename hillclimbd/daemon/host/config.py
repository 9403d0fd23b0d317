"""Reading the daemon's own settings file, and checking it against the machine."""

from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.daemon.host import accounts, topology_reader
from hillclimbd.daemon.scheduler.ledger import Ledger
from hillclimbd.daemon.scheduler.memory_and_gpus import MemoryAndGpus
from hillclimbd.daemon.scheduler.topology import Topology
from hillclimbd.model.documents import parse_mapping
from hillclimbd.model.machine import Access, MachineSettings
from hillclimbd.model.validation import validate, without_blanks


def read_machine(path: Path, required: bool) -> tuple[Topology, MachineSettings]:
    try:
        raw = path.read_bytes()
    except OSError as error:
        if required or not isinstance(error, FileNotFoundError):
            raise InvalidArgument(f"{path}: {error.strerror}. Name a readable file.") from None
        raw = b""
    stated = without_blanks(MachineSettings, parse_mapping(raw, str(path)))
    settings = validate(MachineSettings, stated, str(path))
    topology = topology_reader.with_gpus(topology_reader.read_topology(), settings.gpus.devices)
    try:
        Ledger(topology, settings.cores)
        MemoryAndGpus(topology, settings)
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None
    if (group := settings.access.group) and accounts.group_id(group) is None:
        raise InvalidArgument(f"{path}: access.group names {group}, which is no group. Create it.")
    return topology, settings


def settings_warnings(settings: MachineSettings, shared: bool) -> list[str]:
    """These are only warnings, because accounts are created and deleted apart from the file."""
    named = {"users": settings.users, "access.admins": settings.access.admins}
    warnings = [
        f"hillclimbd.yaml: {key} names {user}, which is no user's name here."
        for key, users in named.items()
        for user in users
        if not accounts.is_known(user)
    ]
    if not shared and settings.access != Access():
        warnings.append(
            "hillclimbd.yaml: access has no effect, because this daemon serves its own user alone."
        )
    return warnings
