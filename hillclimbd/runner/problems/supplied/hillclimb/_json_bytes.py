"""Parsing JSON in a problem's runtime, which has no charset-normalizer."""

import json
from typing import Any


def loads(raw: bytes, **options: Any) -> Any:
    try:
        return json.loads(raw, **options)  # It reads UTF-8, UTF-16 and UTF-32.
    except UnicodeDecodeError:
        return json.loads(raw.decode("cp1252", errors="replace"), **options)
