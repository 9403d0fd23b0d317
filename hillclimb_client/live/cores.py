"""A map of the machine: a tile for each core, as large as the screen allows."""

import math
import string
from collections.abc import Iterable
from itertools import cycle
from typing import NamedTuple

from textual.content import Content

from hillclimb_client.live.widgets import plain
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import clip

_COLOURS = ("ansi_cyan", "ansi_green", "ansi_magenta", "ansi_blue")
# In characters, with the gap after the tile. The first two have room for a name.
_TILE_WIDTHS = (24, 12, 4, 2, 1)
_NAMED_FROM = 12


class Badge(NamedTuple):
    """The sign tells holders apart where there is no colour."""

    sign: str
    name: str
    style: str

    @property
    def content(self) -> Content:
        return plain(self.sign, self.style) + plain(f" {self.name}")


FREE = Badge("·", "free", "dim")
FLOOR = Badge("#", "agents' floor", "$warning reverse")
BUSY = Badge("!", "busy with outside work", "bold $error")


def badges(users: Iterable[str]) -> dict[str, Badge]:
    """Give each user a colour, and the first letter of their name that is not taken."""
    given: dict[str, Badge] = {}
    unused = set(string.ascii_letters)
    for user, colour in zip(sorted(users), cycle(_COLOURS)):
        sign = next((letter for letter in user + string.ascii_letters if letter in unused), "?")
        unused.discard(sign)
        given[user] = Badge(sign, user, f"{colour} reverse")
    return given


def core_map(cores: list[Json], users: dict[str, Badge], width: int, height: int) -> list[Content]:
    """Each NUMA node starts a row. It takes more than `height` rows only with the least tiles."""
    nodes: dict[int, list[Json]] = {}
    for core in cores:
        nodes.setdefault(core["node"], []).append(core)
    labels = {node: f"node {node:<2} " * (len(nodes) > 1) for node in nodes}
    margin = max(map(len, labels.values()), default=0)
    room = max(width - margin, 1)
    for tile_width in (each for each in _TILE_WIDTHS if each <= room):
        fitting = room // tile_width
        per_row = fitting - fitting % 8 or fitting
        rows = sum(math.ceil(len(each) / per_row) for each in nodes.values())
        if rows <= max(height, len(nodes)):
            break
    return [
        Content.assemble(
            plain(("" if start else labels[node]).ljust(margin), "dim"),
            *(_tile(core, users, tile_width) for core in members[start : start + per_row]),
        )
        for node, members in nodes.items()
        for start in range(0, len(members), per_row)
    ]


def _tile(core: Json, users: dict[str, Badge], width: int) -> Content:
    holder = core["holder"]
    badge = FREE if holder is None else users.get(holder["user"], FLOOR)
    if width >= _NAMED_FROM:
        name = "floor" if badge is FLOOR and width == _NAMED_FROM else badge.name
        label = clip(f"{core['cpus'][0]}{BUSY.sign * core['busy']} {name}", width - 1)
    else:
        label = BUSY.sign if core["busy"] else badge.sign
    style = BUSY.style if core["busy"] and badge is FREE else badge.style
    return plain(label.center(max(width - 1, 1)), style) + " " * (width > 1)
