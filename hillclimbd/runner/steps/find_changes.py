"""Telling a user who resumes a run that their problem has changed since its snapshot."""

import filecmp
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hillclimb_client.protocol.errors import HillclimbError
from hillclimb_client.protocol.wording import first_few
from hillclimbd.model.steps import FindChanges
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.repository import seeds
from hillclimbd.runner.repository.checkout import Checkout
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.workspace.file_tree import MAX_FILE_BYTES
from hillclimbd.runner.workspace.run_folder import View, Workspace


def find_changes(step: FindChanges) -> list[str]:
    context, changed = step.context, list[str]()
    with suppress(HillclimbError, OSError):  # The run needs only its snapshot.
        if repository := context.problem.repository:
            start, checkout = Start.of(context), Checkout(context.source, step.environment)
            paths = (p for p in checkout.files | start.files if p.startswith(repository.subfolder))
            changed = seeds.edited(start, checkout, paths)
        else:
            changed = sorted(_changed_files(step))
    if not changed:
        return []
    command = "optimize" if context.problem.repository else "submit"
    best = Workspace(context.folder).best(step.search)
    again = shlex.join(["hillclimb", command, context.source, "--seed-from", str(best)])
    return [
        f"The problem has changed since the run began: {first_few(list(map(ascii, changed)), 5)}."
        " The run goes on with the files as they were; `hillclimb hint` tells its agents something"
        f" new. To go on from its best under the new files, add your flags to: {again}"
    ]


def _changed_files(step: FindChanges) -> Iterator[str]:
    """New files count only in subfolders, since reports and solutions gather at the top."""
    context = step.context
    snapshot = Workspace(context.folder).problem_in(View.of(context.problem, True, True))
    for folder, _, names in os.walk(snapshot):
        original = Path(context.source, os.path.relpath(folder, snapshot))
        is_below = folder != str(snapshot) and original.is_dir()
        now = [each.name for each in original.iterdir() if each.is_file()] if is_below else []
        for name in {*names, *now}:
            copy, source = Path(folder, name), original / name
            if not copy.is_symlink() and _differ(copy, source, step.since):
                yield str(source.relative_to(context.source))


def _differ(copy: Path, source: Path, since: float) -> bool:
    if not source.exists():
        return True
    if source.stat().st_ctime < since:
        return False
    if not copy.exists():
        return True
    if filecmp.cmp(copy, source, shallow=False):
        return False
    if max(copy.stat().st_size, source.stat().st_size) > MAX_FILE_BYTES:
        return True
    # A script's copy has been given another encoding or other line ends, or a first line.
    old, new = (decode(each.read_bytes()) for each in (copy, source))
    return old not in (new, f"#!/usr/bin/env bash\n{new}")
