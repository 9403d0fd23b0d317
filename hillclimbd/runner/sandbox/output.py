"""A program's output, kept within a size and free of secrets."""

import os
from collections.abc import Sequence
from contextlib import suppress

REDACTED = b"[redacted]"
_TAIL_BYTES = 2000


class Redactor:
    """Replaces secrets in a stream, also those that are split between two chunks."""

    def __init__(self, secrets: Sequence[str]) -> None:
        """The caller may add to `secrets` as the stream goes on."""
        self._secrets = secrets
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        secrets = sorted(map(os.fsencode, self._secrets), key=len, reverse=True)
        for secret in secrets:
            data = data.replace(secret, REDACTED)
        end = len(data) - max((_overlap(data, secret) for secret in secrets), default=0)
        self._held = data[end:]
        return data[:end]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _overlap(data: bytes, secret: bytes) -> int:
    """Return the length of the longest end of `data` that may be the start of `secret`."""
    start = max(len(data) - len(secret) + 1, 0)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            return len(data) - start
        start += 1
    return 0


def redact(data: bytes, secrets: Sequence[str]) -> bytes:
    redactor = Redactor(secrets)
    return redactor.feed(data) + redactor.flush()


class CappedLog:
    """Writes the start of the output as it comes, and the end of it on closing."""

    _MARK = b"\n[hillclimb: %d bytes of output are left out here; see max_log_size]\n"

    def __init__(self, path: str, cap: int, secrets: Sequence[str]) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        self._redactor = Redactor(secrets)
        self._end_bytes = cap // 4
        self._start_bytes = cap - self._end_bytes - 2 * len(self._MARK)
        self._total = 0
        self._recent = bytearray()

    def write(self, chunk: bytes) -> None:
        self._keep(self._redactor.feed(chunk))

    def close(self) -> str:
        """Return the last of the output."""
        self._keep(self._redactor.flush())
        unwritten = self._total - self._start_bytes
        if unwritten > self._end_bytes:
            self._append(self._MARK % (unwritten - self._end_bytes))
        if unwritten > 0:
            self._append(self._recent[-min(unwritten, self._end_bytes) :])
        os.close(self._file)
        return self._recent[-_TAIL_BYTES:].decode(errors="replace")

    def _keep(self, data: bytes) -> None:
        if data and self._total < self._start_bytes:
            self._append(data[: self._start_bytes - self._total])
        self._total += len(data)
        self._recent += data
        del self._recent[: -max(self._end_bytes, _TAIL_BYTES)]

    def _append(self, data: bytes | bytearray) -> None:
        with suppress(OSError):  # A full disk costs the log, not the measurement.
            os.write(self._file, data)
