"""Parsing a caller's `CUDA_VISIBLE_DEVICES`, which limits the GPUs that their work may get."""

import itertools
import re
from collections.abc import Mapping

# Indexes and UUIDs. None means any GPU.
VisibleGpus = tuple[str, ...] | None

VARIABLE = "CUDA_VISIBLE_DEVICES"

_DEVICE = re.compile(r"[0-9]{1,9}|(GPU|MIG)-[\w/-]{1,80}", re.ASCII)
_MOST_DEVICES = 64


def visible_gpus(environment: Mapping[str, str]) -> VisibleGpus:
    return parse_visible_gpus(environment.get(VARIABLE))


def parse_visible_gpus(stated: str | None) -> VisibleGpus:
    """As in CUDA, the list ends before the first entry that is neither an index nor a UUID."""
    if stated is None:
        return None
    entries = map(str.strip, stated.split(",")[:_MOST_DEVICES])
    valid = itertools.takewhile(_DEVICE.fullmatch, entries)
    return tuple(str(int(each)) if each.isdecimal() else each for each in valid)
