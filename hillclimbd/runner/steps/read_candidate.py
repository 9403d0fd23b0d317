"""Reading a candidate's code and logs back, for those who look at a run."""

import codecs
import os
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.documents import decode, truncate
from hillclimbd.model.steps import Files, FileText, LogPiece, Logs, ReadCode, ReadLogs
from hillclimbd.runner.sandbox import untrusted_files
from hillclimbd.runner.workspace import candidate_store
from hillclimbd.runner.workspace.run_folder import (
    AGENT_LOG,
    AGENT_STDERR,
    SOLUTION_LOG,
    VERIFIER_LOG,
    Workspace,
)

_MAX_BATCH_BYTES = 1 << 20


def read_code(step: ReadCode) -> Files:
    folder = Workspace(step.context.folder).candidate(step.search, step.candidate)
    try:
        written = candidate_store.read_code(folder, step.context.problem.solution)
        written = (
            candidate_store.with_values(written, step.values, "value") if step.values else written
        )
    except untrusted_files.Unusable:
        written = {}
    shown = {name: truncate(decode(raw), _MAX_BATCH_BYTES) for name, raw in written.items()}
    return Files(files=[FileText(name=name, text=text) for name, text in shown.items()])


def read_logs(step: ReadLogs) -> Logs:
    folder = Workspace(step.context.folder).candidate(step.search, step.candidate)
    pieces, room = [], _MAX_BATCH_BYTES
    for path in _logs(folder):
        name = str(path.relative_to(folder))
        start = step.offsets.get(name, 0)
        with suppress(untrusted_files.Unusable), untrusted_files.open_regular(path) as file:
            if start > file.seek(0, os.SEEK_END):  # The step has started again.
                start = 0
            file.seek(start)
            # A character that is cut in two is left for the next batch.
            text, used = codecs.utf_8_decode(file.read(room), "replace", False)
            if used:
                pieces.append(LogPiece(name=name, text=text, end=start + used))
                room -= used
    return Logs(files=pieces)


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
