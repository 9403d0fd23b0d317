"""Writing a search's `journal.jsonl`, `best/` and `record/`."""

import os
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.repository import Summary
from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import Export, Publish, ResultFolder, RunFiles
from hillclimbd.runner.repository import changes
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.repository.summary import ChangeReport
from hillclimbd.runner.sandbox import durable_files, folders, kernel, untrusted_files
from hillclimbd.runner.workspace.candidate_store import CandidateStore, with_values
from hillclimbd.runner.workspace.file_tree import Blob, check_out
from hillclimbd.runner.workspace.run_folder import COMMIT_MESSAGE, PATCH, Workspace

_MAX_ARTIFACT_BYTES = 1 << 32


def publish(step: Publish) -> None:
    workspace = Workspace.at(step.context.folder)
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
            _replace(step.context, result, result.holds)
        elif os.path.lexists(search / result.name):
            _set_aside(search, result.name)
            folders.remove(search / ".old")


def export(step: Export) -> str:
    workspace, run = Workspace.at(step.context.folder), step.holds
    folder = workspace.candidate(step.search, run.candidate) / f"trials/t{run.trial}/export"
    workspace.require()
    _write(step.context, step.search, run, None, folder)
    return str(folder)


def _set_aside(search: Path, name: str) -> None:
    folders.remove(search / ".old")
    with suppress(FileNotFoundError):
        (search / name).rename(search / ".old")


def _write(
    context: RunContext, search: str, run: RunFiles, summary: Summary | None, folder: Path
) -> None:
    workspace = Workspace.at(context.folder)
    folders.remove(folder)
    folder.mkdir(parents=True)
    tree = CandidateStore(context).load(search, run.candidate)
    if summary:
        report = ChangeReport(context, search, changes.with_values(tree, run.values), summary)
        tree = {PATCH: Blob.of(report.patch), "summary.md": Blob.of(report.summary().encode())}
        message = report.commit_message().encode()
        durable_files.write_durably(workspace.search(search) / COMMIT_MESSAGE, message)
    elif context.problem.repository:
        tree = {PATCH: Blob.of(Start.of(context).patch(changes.with_values(tree, run.values)))}
    else:
        tree = with_values(tree, run.values, "value")
    check_out(tree, folder)
    replicate = workspace.replicate(search, run.candidate, run.trial, run.split, run.seed)
    for name in set(context.problem.output_artifacts) - set(tree):
        with suppress(untrusted_files.Unusable):  # Not every solution writes every output.
            untrusted_files.copy_regular(replicate / name, folder / name, _MAX_ARTIFACT_BYTES)


def _replace(context: RunContext, result: ResultFolder, run: RunFiles) -> None:
    search = Workspace.at(context.folder).search(result.search)
    draft, current = search / ".best", search / result.name
    _write(context, result.search, run, result.summary, draft)
    durable_files.sync(*draft.rglob("*"), draft)
    if not kernel.exchange(str(draft), str(current)):
        # The first best, or a file system such as NFS: `best/` is then briefly absent, never mixed.
        _set_aside(search, result.name)
        draft.rename(current)
        draft = search / ".old"
    folders.remove(draft)
