"""When some processes last received data over TCP, as the kernel's sock_diag tells it."""

import math
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _ESTABLISHED, _INFO = 4, 20, 0x301, 1 << 1, 2
# A netlink header and an inet_diag_req_v2.
_REQUEST = struct.Struct("=IHHII BBBxI48x")
# In a reply: the inode and the first attribute. In its tcp_info: tcpi_last_data_recv.
_INODE_AT, _ATTRIBUTES_AT, _LAST_DATA_AT = 84, 88, 52


def seconds_since_data(variable: str) -> float:
    """The processes are those whose environment holds this NAME=VALUE."""
    sockets = set(_open_files(variable.encode()))
    with suppress(OSError):
        found = (each for family in (socket.AF_INET, socket.AF_INET6) for each in _silences(family))
        return min((s for inode, s in found if f"socket:[{inode}]" in sockets), default=math.inf)
    return math.inf


def _open_files(variable: bytes) -> Iterator[str]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if variable in (process / "environ").read_bytes().split(b"\0"):
                yield from map(os.readlink, (process / "fd").iterdir())


def _silences(family: int) -> Iterator[tuple[int, float]]:
    """Yield each connection's inode, and the seconds since it last received data."""
    header = _REQUEST.size, _BY_FAMILY, _DUMP, 0, 0
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as link:
        link.send(_REQUEST.pack(*header, family, socket.IPPROTO_TCP, 1 << _INFO - 1, _ESTABLISHED))
        while True:
            for kind, message in _records(link.recv(1 << 16), "=IH"):
                if kind != _BY_FAMILY:
                    return
                if info := dict(_records(message[_ATTRIBUTES_AT:], "=HH")).get(_INFO):
                    [inode] = struct.unpack_from("=I", message, _INODE_AT)
                    yield inode, struct.unpack_from("=4xI", info, _LAST_DATA_AT)[0] / 1000


def _records(block: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Each begins with its length and its kind, and is padded to four bytes."""
    while block:
        length, kind = struct.unpack_from(header, block)
        yield kind, block[:length]
        block = block[length + -length % 4 :]
