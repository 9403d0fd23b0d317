"""Changes that the user gives: a patch to start from, or a revision to compare."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument, NotFound
from hillclimb_client.protocol.git import Git, joined
from hillclimbd.model.repository import WORKING_TREE
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.repository import changes, commands
from hillclimbd.runner.repository.checkout import SUBMODULE, Checkout
from hillclimbd.runner.repository.secret_files import is_secret
from hillclimbd.runner.repository.start import Start, read_blob
from hillclimbd.runner.sandbox.untrusted_files import Unusable
from hillclimbd.runner.workspace.file_tree import FileTree
from hillclimbd.runner.workspace.run_folder import PATCH


def patch_file(seed: str) -> str:
    """A result's `best/` stands for its patch."""
    if not os.path.isfile(path := os.path.join(seed, PATCH) if os.path.isdir(seed) else seed):
        raise NotFound(f"{path} is not a file. For a repository, --seed-from takes a patch.")
    return path


def apply_patch(git: Git, path: str, target: str, *flags: str) -> None:
    """Its bytes may be those of the files. If they do not fit, it was saved like any text."""
    apply, patch = ("apply", *flags, "--whitespace=nowarn"), Path(path).read_bytes()
    with suppress(FailedPrecondition):
        git.output(*apply, given=patch)
        return
    try:
        git.output(*apply, given=f"{decode(patch)}\n".encode())
    except FailedPrecondition as fault:
        raise InvalidArgument(f"{path} does not fit {target}: {fault}") from None


def read_patch(start: Start, path: str) -> FileTree:
    with tempfile.TemporaryDirectory() as scratch:
        git = start.git(index=f"{scratch}/index")
        git.output("read-tree", "HEAD")
        apply_patch(git, path, "the working tree", "--cached")
        paths = git.records("diff-index", "--cached", "--name-only", "-z", "HEAD")
        try:
            change, refused = changes.read_change(start, _check_out(git, paths, scratch), paths, ())
        except Unusable as fault:
            raise InvalidArgument(f"{path} cannot be scored: {fault}.") from None
    if refused:
        raise InvalidArgument(f"{path} cannot be scored: {refused}. Take that out, or use --edit.")
    return change


def edited(start: Start, checkout: Checkout, paths: Iterable[str]) -> list[str]:
    """Return those of the paths at which the checkout now differs from the run's start."""
    manifest, keys = start.manifest, checkout.keys
    skipped = tuple(f"{path}/" for path in manifest.withheld + manifest.linked)

    def differs(path: str) -> bool:
        old = read_blob(str(start.root), path, cap=None)
        return read_blob(checkout.top, path, cap=None) != old

    copied = (path for path in paths if not f"{path}/".startswith(skipped))
    known = (
        p for p in copied if p in start.files or not is_secret(f"{checkout.top}/{p}", False, keys)
    )
    return sorted(filter(differs, known))


def differing_paths(checkout: Checkout, revision: str) -> list[str]:
    """Return the tracked files that may differ between a revision and the working tree."""
    if revision == WORKING_TREE:
        return []
    fields = checkout.git.records("diff-index", "--raw", "-z", revision, "--")
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = facts.lstrip(":").split()
        if SUBMODULE in (old_mode, new_mode) and old != new and new.strip("0"):
            raise FailedPrecondition(
                f"The submodule {path} is at another commit in {revision[:12]}, and only the one"
                " that is checked out can be built. Compare revisions that share it."
            )
    return [
        path
        for facts, path in zip(fields[::2], fields[1::2], strict=True)
        if SUBMODULE not in facts[:14]
    ]


def read_revision(start: Start, checkout: Checkout, revision: str) -> FileTree:
    """Untracked files stay, and so does a benchmark that the revision does not have yet."""
    paths = [p for p in differing_paths(checkout, revision) if p not in start.manifest.withheld]
    if not paths:
        return {}
    named = (
        commands.named_paths(each, start.repository.folder)
        for each in start.repository.commands.values()
    )
    kept = set[str]().union(*named)
    with tempfile.TemporaryDirectory() as scratch:
        git = Git(checkout.program, checkout.top, checkout.environment, f"{scratch}/index")
        git.output("read-tree", revision)
        root = _check_out(git, paths, scratch)
        blobs = {start.key_of(path): read_blob(root, path, cap=None) for path in paths}
    return {
        k: blob
        for k, blob in blobs.items()
        if blob != start.blob(k) and (blob.mode or k not in kept)
    }


def broken_where_different(start: Start, a: FileTree, b: FileTree) -> FileTree:
    differing = start.between(a, b).items()
    return b | {start.key_of(path): changes.broken(new) for path, (_, new) in differing}


def _check_out(git: Git, paths: Iterable[str], scratch: str) -> str:
    """Write those of the paths that the index holds, as a checkout would, and return their root."""
    os.mkdir(root := f"{scratch}/tree")
    present = set(git.records("ls-files", "-z")).intersection(paths)
    git.output("checkout-index", f"--prefix={root}/", "-z", "--stdin", given=joined(present))
    return root
