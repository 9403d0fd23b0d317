"""Writing a search's `journal.jsonl`, `best/` and `record/`."""

import os
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.problem import Problem
from hillclimbd.model.steps import Publish, ResultFolder, RunFiles
from hillclimbd.runner.sandbox import folders, kernel, untrusted_files
from hillclimbd.runner.workspace import candidate_store
from hillclimbd.runner.workspace.run_folder import Workspace

_MAX_ARTIFACT_BYTES = 1 << 32


def publish(step: Publish) -> None:
    workspace = Workspace(step.context.folder)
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
            _replace(workspace, result, result.holds, step.context.problem)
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
    written = candidate_store.read_code(
        workspace.candidate(result.search, run.candidate), problem.solution
    )
    written = candidate_store.with_values(written, run.values, "value")
    candidate_store.write_code(draft, written)
    replicate = workspace.replicate(result.search, run.candidate, run.trial, run.split, run.seed)
    for name in set(problem.output_artifacts) - set(written):
        with suppress(untrusted_files.Unusable):  # Not every solution writes every output.
            untrusted_files.copy_regular(replicate / name, draft / name, _MAX_ARTIFACT_BYTES)
    untrusted_files.sync(*draft.iterdir(), draft)
    if not kernel.exchange(str(draft), str(current)):
        # The first best, or a file system such as NFS: `best/` is then briefly absent, never mixed.
        _set_aside(search, result.name)
        draft.rename(current)
        draft = search / ".old"
    folders.remove(draft)
