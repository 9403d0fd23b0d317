"""Reading a candidate's code and logs for `show`, `logs`, `watch` and the report."""

import codecs
import os
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.documents import decode, truncate
from hillclimbd.model.steps import FileText, LogPiece, ReadCode, ReadLogs
from hillclimbd.runner.sandbox import untrusted_files
from hillclimbd.runner.workspace import run_folder
from hillclimbd.runner.workspace.candidate_store import CandidateStore, with_values

_MAX_BATCH_BYTES = 1 << 20
# Escaped as JSON, this much still fits in one reply.
_MAX_SHOWN_BYTES = 1 << 24


def read_code(step: ReadCode) -> list[FileText]:
    try:
        tree = CandidateStore(step.context).load(step.search, step.candidate)
    except untrusted_files.Unusable:
        return []
    tree = with_values(tree, step.values, "value") if step.values else tree
    shown = {path: truncate(decode(blob.read()), _MAX_BATCH_BYTES) for path, blob in tree.items()}
    if sum(map(len, shown.values())) > _MAX_SHOWN_BYTES:
        shown = {path: text[: _MAX_SHOWN_BYTES // len(shown)] for path, text in shown.items()}
    return [FileText(name=path, text=text) for path, text in shown.items()]


def read_logs(step: ReadLogs) -> list[LogPiece]:
    folder = run_folder.Workspace.at(step.context.folder).candidate(step.search, step.candidate)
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
    return pieces


def _logs(candidate: Path) -> list[Path]:
    """An agent that is still running may have put links where the replicates will be."""
    real = candidate.resolve()
    replicates = [
        path
        for name in (run_folder.SOLUTION_LOG, run_folder.VERIFIER_LOG)
        for path in candidate.glob(f"trials/t*/*/r*/{name}")
        if path.resolve() == real / path.relative_to(candidate)
    ]
    replicates.sort(key=lambda path: (len(str(path)), path))
    return [candidate / run_folder.AGENT_LOG, candidate / run_folder.AGENT_STDERR, *replicates]
