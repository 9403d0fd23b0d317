"""Undoing what editors and archives do to a problem's files, in the run's copy of them."""

import io
import tokenize
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.documents import decode

_SHELL_SUFFIXES = (".sh", ".bash")
_MAX_SCRIPT_BYTES = 1 << 23


def as_its_tools_read_it(name: str, raw: bytes) -> bytes:
    """Return source code unchanged if its interpreter or compiler can read it, else as UTF-8."""
    if name.endswith(".py"):
        with suppress(SyntaxError, UnicodeDecodeError):
            if "\0" not in raw.decode(tokenize.detect_encoding(io.BytesIO(raw).readline)[0]):
                return raw
    elif name.endswith(_SHELL_SUFFIXES):
        if b"\r" not in raw and raw[:2].isascii() and b"\0" not in raw[:2]:
            return raw
    elif b"\0" not in raw:
        return raw
    text = decode(raw)
    return raw if "\0" in text else text.encode()


def mend_script(path: Path) -> None:
    """Any script of a problem may be called or imported by its verifier."""
    if path.suffix in ("", ".py", *_SHELL_SUFFIXES) and path.stat().st_size <= _MAX_SCRIPT_BYTES:
        raw = path.read_bytes()
        if path.suffix and (mended := as_its_tools_read_it(path.name, raw)) != raw:
            path.write_bytes(raw := mended)
        if path.suffix in _SHELL_SUFFIXES or decode(raw[:8]).startswith("#!"):
            make_runnable(path)


def mend_text(path: Path) -> None:
    path.write_bytes(decode(path.read_bytes()).encode())


def make_runnable(program: Path) -> None:
    """See to a program's line ends, its first line and its run bit."""
    raw = program.read_bytes()
    if not raw.startswith(b"\x7fELF"):
        as_unix_saves_it = b"\r" not in raw.partition(b"\n")[0] and raw.startswith(b"#!")
        script = raw if as_unix_saves_it else decode(raw).encode()
        if not script.startswith(b"#!"):
            script = b"#!/usr/bin/env bash\n" + script
        program.write_bytes(script)
    program.chmod(program.stat().st_mode | 0o100)
