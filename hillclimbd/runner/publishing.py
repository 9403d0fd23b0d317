"""Writing a search's `journal.jsonl` and `best/`, and reading a candidate's files back."""

import codecs
import os
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.documents import decode
from hillclimbd.model.problem import Problem
from hillclimbd.model.steps import Best, Files, FileText, Publish, ReadCode, ReadLogs
from hillclimbd.process import files, folders, kernel
from hillclimbd.runner import code
from hillclimbd.runner.workspace import (
    AGENT_LOG,
    AGENT_STDERR,
    SOLUTION_LOG,
    VERIFIER_LOG,
    Workspace,
)

_MAX_ARTIFACT_BYTES = 1 << 32
_MAX_BATCH_BYTES = 1 << 20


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
    draft, current = search / ".best", search / "best"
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


def read_code(step: ReadCode) -> Files:
    folder = Workspace(step.site.folder).candidate(step.search, step.candidate)
    try:
        written = code.read_code(folder, step.site.problem.solution)
        written = code.with_values(written, step.values, "value") if step.values else written
    except files.Unusable:
        written = {}
    shown = {name: content[:_MAX_BATCH_BYTES] for name, content in written.items()}
    return Files(files=[FileText(name=n, text=decode(c), end=len(c)) for n, c in shown.items()])


def read_logs(step: ReadLogs) -> Files:
    folder = Workspace(step.site.folder).candidate(step.search, step.candidate)
    pieces, room = [], _MAX_BATCH_BYTES
    for path in _logs(folder):
        name = str(path.relative_to(folder))
        start = step.offsets.get(name, 0)
        with suppress(files.Unusable), files.open_regular(path) as file:
            if start > file.seek(0, os.SEEK_END):  # The step has started again.
                start = 0
            file.seek(start)
            # A character that is cut in two is left for the next batch.
            text, used = codecs.utf_8_decode(file.read(room), "replace", False)
            if used:
                pieces.append(FileText(name=name, text=text, end=start + used))
                room -= used
    return Files(files=pieces)


def _logs(candidate: Path) -> list[Path]:
    """An agent that is still running may have put links where the replicates will be."""
    real = candidate.resolve()
    replicates = [
        path
        for name in (SOLUTION_LOG, VERIFIER_LOG)
        for path in candidate.glob(f"trials/t*/*/r*/{name}")
        if path.resolve() == real / path.relative_to(candidate)
    ]
    return [
        candidate / AGENT_LOG,
        candidate / AGENT_STDERR,
        *sorted(replicates, key=lambda path: (len(str(path)), path)),
    ]
