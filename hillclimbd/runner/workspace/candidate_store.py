"""A run's candidates, with each distinct file stored once under its SHA-256.

`store/<digest>` holds a file, and `store/<search>.<candidate>` maps a candidate's paths to digests.
No step can read or write that folder. Steps get copies.
"""

import hashlib
import json
from pathlib import Path
from typing import Literal

from hillclimb_client.protocol.solution_files import PARAMS
from hillclimbd.model.documents import decode
from hillclimbd.model.outcomes import Written
from hillclimbd.model.params import Values
from hillclimbd.model.run import RunContext
from hillclimbd.runner.problems.supplied.hillclimb.spaces import ParamsError, params_file
from hillclimbd.runner.sandbox.untrusted_files import sync, write_durably
from hillclimbd.runner.workspace.file_tree import Blob, FileTree, read_tree
from hillclimbd.runner.workspace.run_folder import Workspace


class CandidateStore:
    def __init__(self, context: RunContext) -> None:
        self._problem = context.problem
        self._workspace = Workspace(context.folder)
        self._folder = self._workspace.store

    def load(self, search: str, candidate: str) -> FileTree:
        """Read the candidate's own folder if it is not stored, as in a run of release 0.1.0."""
        try:
            digests = json.loads(self._manifest(search, candidate).read_bytes())
        except FileNotFoundError:
            return read_tree(self._workspace.candidate(search, candidate), self._problem.files)
        return {path: Blob(digest, self._folder / digest) for path, digest in digests.items()}

    def save(self, search: str, candidate: str, tree: FileTree) -> None:
        """Make durable the tree in a candidate's folder, before the journal records it."""
        manifest = self._manifest(search, candidate)
        try:
            if not self._folder.exists():
                self._folder.mkdir(exist_ok=True)
                sync(self._workspace.folder)
            for blob in tree.values():
                if not (stored := self._folder / blob.digest).exists():
                    write_durably(stored, blob.read())
            write_durably(manifest, json.dumps({p: b.digest for p, b in tree.items()}).encode())
            sync(self._folder)
        except OSError:
            # A full disk must not lose paid work, and the candidate's folder holds it already.
            manifest.unlink(missing_ok=True)
            folder = self._workspace.candidate(search, candidate)
            sync(*{folder / each for path in map(Path, tree) for each in (path, *path.parents)})

    def _manifest(self, search: str, candidate: str) -> Path:
        return self._folder / f"{search}.{candidate}"


def describe(tree: FileTree) -> Written:
    """Journals hold this digest and detect copies by it, so its formula cannot change."""
    hashed, size, params, params_error = hashlib.sha256(), 0, None, None
    for path, blob in tree.items():
        size += len(content := blob.read())
        if path != PARAMS:
            hashed.update(b"%b\0%d\0%b" % (path.encode(), len(content), content))
    try:
        params = _declared(tree) if PARAMS in tree else None
    except ParamsError as error:
        params_error = str(error)
    found = {"digest": hashed.hexdigest(), "code_bytes": size}
    return Written.model_validate(found | {"params": params, "params_error": params_error})


def with_values(
    tree: FileTree, values: Values | None, key: Literal["value", "default"]
) -> FileTree:
    """Set each parameter's `value`, for a trial, or its `default`, for a child."""
    if values is None:
        # A trial does not get an invalid params.json, and so uses the defaults in the code.
        return {path: blob for path, blob in tree.items() if path != PARAMS or key == "default"}
    entries = (
        f'  "{name}": {json.dumps(entry | {key: values[name]})}'
        for name, entry in _declared(tree).items()
    )
    return tree | {PARAMS: Blob.of(("{\n" + ",\n".join(entries) + "\n}\n").encode())}


def _declared(tree: FileTree) -> dict[str, dict[str, object]]:
    return params_file.parse(decode(tree[PARAMS].read()).encode())
