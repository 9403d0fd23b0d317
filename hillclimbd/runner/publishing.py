"""Writing a search's `journal.jsonl` and `best/`."""

import os
from contextlib import suppress

from hillclimbd.model.problem import Problem
from hillclimbd.model.steps import Best, Publish
from hillclimbd.process import files, folders, kernel
from hillclimbd.runner import code
from hillclimbd.runner.workspace import Workspace

_MAX_ARTIFACT_BYTES = 1 << 32


def publish(step: Publish) -> None:
    workspace = Workspace(step.site.folder)
    workspace.require()
    for piece in step.journals:
        folder = workspace.search(piece.search)
        folder.mkdir(parents=True, exist_ok=True)
        with open(os.open(folder / "journal.jsonl", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as copy:
            copy.seek(piece.offset)
            copy.write(piece.text.encode())
    for best in step.bests:
        _replace_best(workspace, best, step.site.problem)


def _replace_best(workspace: Workspace, best: Best, problem: Problem) -> None:
    search = workspace.search(best.search)
    draft, current = search / ".best", workspace.best(best.search)
    folders.remove(draft)
    draft.mkdir()
    written = code.read_code(workspace.candidate(best.search, best.candidate), problem.solution)
    written = code.with_values(written, best.values, "value")
    code.write_code(draft, written)
    replicate = workspace.replicate(
        best.search, best.candidate, best.trial, "validation", best.seed
    )
    for name in set(problem.output_artifacts) - set(written):
        with suppress(files.Unusable):  # Not every solution writes every output.
            files.copy_regular(replicate / name, draft / name, _MAX_ARTIFACT_BYTES)
    files.sync(*draft.iterdir(), draft)
    if not kernel.exchange(str(draft), str(current)):
        # The first best, or a file system such as NFS: `best/` is then briefly absent, never mixed.
        folders.remove(search / ".old")
        with suppress(FileNotFoundError):
            current.rename(search / ".old")
        draft.rename(current)
        draft = search / ".old"
    folders.remove(draft)
