"""Users' bytes as text, and back."""

import json
import re

import charset_normalizer


def decode(raw: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32, Windows-1252 or Latin-1, and return it with Unix line ends."""
    return str(_reading(raw)).replace("\r\n", "\n").replace("\r", "\n")


def encode_like(text: str, original: bytes) -> bytes:
    """Return an edit of what `decode` gave, with the original's encoding, line ends and ending."""
    before = str(reading := _reading(original))
    ends = dict(re.findall(r"([^\r\n]*)(\r\n?|\n)", before))
    usual = "\r\n" if 2 * before.count("\r\n") > before.count("\n") else "\n"
    *lines, last = text.rstrip().split("\n")
    after = (
        "".join(line + ends.get(line, usual) for line in lines)
        + last
        + before[len(before.rstrip()) :]
    )
    return ("\N{BYTE ORDER MARK}" * reading.bom + after).encode(reading.encoding)


def _reading(raw: bytes) -> charset_normalizer.CharsetMatch:
    encodings = [json.detect_encoding(raw).removesuffix("-sig"), "cp1252", "latin-1"]
    # With no sample to judge by, the library takes the first of these that fits every byte.
    # Its statistics would misread short files: "£5" in UTF-8 as "Â£5".
    matches = charset_normalizer.from_bytes(
        raw, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False
    )
    return matches[0]


def truncate(text: str, max_bytes: int) -> str:
    """Keep the whole characters that fit in UTF-8. Bytes cut before `decode` may be misread."""
    return text.encode()[:max_bytes].decode(errors="ignore")
