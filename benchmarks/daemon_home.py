"""The folder of a benchmark's own daemon."""

import json
import uuid
from pathlib import Path


def make_home(path: Path, **settings: object) -> str:
    """Return a `HILLCLIMB_HOME` whose daemon neither waits for other daemons nor delays them."""
    path.mkdir()
    claims = {"group": uuid.uuid4().hex}
    (path / "hillclimbd.yaml").write_text(json.dumps({"claims": claims, **settings}))
    return str(path)
