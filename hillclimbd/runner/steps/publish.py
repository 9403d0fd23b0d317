"""Writing a search's `journal.jsonl`, `best/` and `record/`."""

import os
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.problem import Problem
from hillclimbd.model.steps import Publish, ResultFolder, RunFiles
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
    for result in step.results:
        search = workspace.search(result.search)
        if result.holds:
            _replace(workspace, result, result.holds, step.site.problem)
        elif os.path.lexists(search / result.name):
            _set_aside(search, result.name)
            folders.remove(search / ".old")


def _set_aside(search: Path, name: str) -> None:
    folders.remove(search / ".old")
    with suppress(FileNotFoundError):
        (search / name).rename(search / ".old")


def _replace(workspace: Workspace, result: ResultFolder, run: RunFiles, problem: Problem) -> None:
    search = workspace.search(result.search)
    draft, current = search / ".best", search / result.name
    folders.remove(draft)
    draft.mkdir()
    written = code.read_code(workspace.candidate(result.search, run.candidate), problem.solution)
    written = code.with_values(written, run.values, "value")
    code.write_code(draft, written)
    replicate = workspace.replicate(result.search, run.candidate, run.trial, run.split, run.seed)
    for name in set(problem.output_artifacts) - set(written):
        with suppress(files.Unusable):  # Not every solution writes every output.
            files.copy_regular(replicate / name, draft / name, _MAX_ARTIFACT_BYTES)
    files.sync(*draft.iterdir(), draft)
    if not kernel.exchange(str(draft), str(current)):
        # The first best, or a file system such as NFS: `best/` is then briefly absent, never mixed.
        _set_aside(search, result.name)
        draft.rename(current)
        draft = search / ".old"
    folders.remove(draft)
