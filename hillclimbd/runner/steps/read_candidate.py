"""Reading a candidate's code and logs for `show`, `logs`, `watch` and the report."""

import base64
import codecs
import os
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.steps import (
    Difference,
    FileChange,
    FileText,
    LogPiece,
    ReadCode,
    ReadDiff,
    ReadLogs,
    Version,
)
from hillclimbd.model.text_encoding import decode, truncate
from hillclimbd.runner.repository import changes
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.sandbox import untrusted_files
from hillclimbd.runner.workspace import run_folder
from hillclimbd.runner.workspace.candidate_store import CandidateStore, with_values
from hillclimbd.runner.workspace.file_tree import ABSENT, Blob, FileTree
from hillclimbd.runner.workspace.patch import write_patch

_MAX_BATCH_BYTES = 1 << 20
# Escaped as JSON, this much still fits in one reply.
_MAX_SHOWN_BYTES = 1 << 24


def read_code(step: ReadCode) -> list[FileText]:
    try:
        tree = CandidateStore(step.context).load(step.search, step.candidate)
    except untrusted_files.Unusable:
        return []
    if step.context.problem.repository:
        patch = Start.of(step.context).patch(changes.with_values(tree, step.values), binary=False)
        tree = {run_folder.PATCH: Blob.of(patch)}
    elif step.values:
        tree = with_values(tree, step.values, "value")
    shown = {path: truncate(decode(blob.read()), _MAX_BATCH_BYTES) for path, blob in tree.items()}
    if sum(map(len, shown.values())) > _MAX_SHOWN_BYTES:
        shown = {path: text[: _MAX_SHOWN_BYTES // len(shown)] for path, text in shown.items()}
    return [FileText(name=path, text=text) for path, text in shown.items()]


def read_diff(step: ReadDiff) -> Difference:
    context, repository = step.context, step.context.problem.repository
    workspace = run_folder.Workspace.at(context.folder)
    workspace.require()

    def load(version: Version) -> FileTree:
        if version.candidate == "c000" and not context.problem.has_baseline_code:
            return {}
        tree = CandidateStore(context).load(version.search, version.candidate)
        if repository:
            return changes.with_values(tree, version.values)
        return with_values(tree, version.values, "default")

    a, b = load(step.a), load(step.b)
    both = {
        path: (a.get(path, ABSENT), b.get(path, ABSENT))
        for path in a | b
        if a.get(path) != b.get(path)
    }
    differing = Start.of(context).between(a, b) if repository else both
    files = [
        FileChange(
            path=path,
            old=_base64(old.read()),
            new=_base64(new.read()),
            old_mode=old.mode,
            new_mode=new.mode,
        )
        for path, (old, new) in sorted(differing.items() if step.for_commit else ())
    ]
    message = workspace.search(step.b.search) / run_folder.COMMIT_MESSAGE
    return Difference(
        patch=_base64(write_patch(differing, repository.object_format if repository else "sha1")),
        paths=sorted(differing),
        files=files,
        commit_message=message.read_text(encoding="utf-8")
        if step.for_commit and message.exists()
        else "",
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def read_logs(step: ReadLogs) -> list[LogPiece]:
    workspace = run_folder.Workspace.at(step.context.folder)
    workspace.require()
    folder = workspace.candidate(step.search, step.candidate)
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
        for name in (run_folder.SOLUTION_LOG, run_folder.VERIFIER_LOG, *run_folder.COMMAND_LOGS)
        for path in candidate.glob(f"trials/t*/*/r*/{name}")
        if path.resolve() == real / path.relative_to(candidate)
    ]
    replicates.sort(key=lambda path: (len(str(path)), path))
    own = candidate / run_folder.AGENT_LOG, candidate / run_folder.AGENT_STDERR
    review = candidate / run_folder.REVIEW
    return [*own, *replicates, *[review / run_folder.AGENT_LOG] * (not review.is_symlink())]
