"""Reading the daemon's own settings file."""

from pathlib import Path

from hillclimb_client.errors import InvalidArgument
from hillclimbd.model.documents import parse_mapping
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.validation import validate
from hillclimbd.scheduler.ledger import Ledger
from hillclimbd.scheduler.topology import Topology


def read_settings(path: Path, topology: Topology, required: bool) -> MachineSettings:
    try:
        raw = path.read_bytes()
    except OSError as error:
        if required or not isinstance(error, FileNotFoundError):
            raise InvalidArgument(f"{path}: {error.strerror}. Name a readable file.") from None
        raw = b""
    blocks = {
        key: value for key, value in parse_mapping(raw, str(path)).items() if value is not None
    }
    settings = validate(MachineSettings, blocks, str(path))
    try:
        Ledger(topology, settings.cores)
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None
    return settings
