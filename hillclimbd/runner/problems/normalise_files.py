"""Normalising encodings, line ends and execute bits in a run's copy of a problem."""

import io
import tokenize
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.text_encoding import decode

_SHELL_SUFFIXES = (".sh", ".bash")
_MAX_SCRIPT_BYTES = 1 << 23


def normalise_source(name: str, raw: bytes) -> bytes:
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


def normalise_script(path: Path) -> None:
    """Any script of a problem may be called or imported by its verifier."""
    if path.suffix in ("", ".py", *_SHELL_SUFFIXES) and path.stat().st_size <= _MAX_SCRIPT_BYTES:
        raw = path.read_bytes()
        if path.suffix and (normalised := normalise_source(path.name, raw)) != raw:
            path.write_bytes(raw := normalised)
        if path.suffix in _SHELL_SUFFIXES or decode(raw[:8]).startswith("#!"):
            make_runnable(path)


def normalise_text(path: Path) -> None:
    path.write_bytes(decode(path.read_bytes()).encode())


def make_runnable(program: Path) -> None:
    """Give a script Unix line ends and a `#!` line, and any program its execute bit."""
    raw = program.read_bytes()
    if not raw.startswith(b"\x7fELF"):
        is_clean = b"\r" not in raw.partition(b"\n")[0] and raw.startswith(b"#!")
        script = raw if is_clean else decode(raw).encode()
        if not script.startswith(b"#!"):
            script = b"#!/usr/bin/env bash\n" + script
        program.write_bytes(script)
    program.chmod(program.stat().st_mode | 0o100)
