"""Adding diffs, a profile and files to a prompt about a repository."""

from contextlib import suppress

from hillclimbd.model.prompt_templates import render
from hillclimbd.model.steps import DIFF_BYTES, PROFILE_BYTES, REVIEWED_BYTES, Attempt, PromptSource
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.repository import changes
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.sandbox import untrusted_files
from hillclimbd.runner.steps.prompt_files import PromptFile, prompt_file
from hillclimbd.runner.workspace.candidate_store import CandidateStore
from hillclimbd.runner.workspace.file_tree import FileTree
from hillclimbd.runner.workspace.patch import write_patch
from hillclimbd.runner.workspace.run_folder import PROFILE_LOG, Workspace

_Listing = list[PromptFile]


def change_of(step: Attempt, source: PromptSource | None) -> FileTree:
    stored = CandidateStore(step.context).load(source.search, source.candidate) if source else {}
    return changes.with_values(stored, source.values if source else None)


def attempt_prompt(
    step: Attempt, parent: FileTree, shown: dict[str, str], interrupted: bool
) -> str:
    """`shown` are the files for a direct model."""
    start = Start.of(step.context)
    editable = {path: text for path, text in shown.items() if not start.rules.refusal(path)}
    sections = {
        "The change so far, which your files already have": _diff(start, parent, DIFF_BYTES),
        "Profile": _profile(step),
        "The benchmark, which you may not change": _whole(
            {p: shown[p] for p in shown if p not in editable}
        ),
    }
    others = [
        {
            "summary": each.summary,
            "files": _diff(start, change_of(step, each), min(DIFF_BYTES, each.code_bytes)),
        }
        for each in step.prompt.inspirations
    ]
    return _render(
        step, sections, inspirations=others, files=_whole(editable), interrupted=interrupted
    )


def review_prompt(step: Attempt) -> str:
    """For a trimmed change, the prompt's one inspiration is the whole of it."""
    start, change = Start.of(step.context), change_of(step, step.prompt.start)
    sections = {"The change": _diff(start, change, REVIEWED_BYTES)}
    for whole in step.prompt.inspirations:
        parts = write_patch(start.between(change, change_of(step, whole)), binary=False)
        sections["The parts that were left out"] = _cut("parts.diff", decode(parts), DIFF_BYTES)
    return _render(step, sections)


def _render(step: Attempt, sections: dict[str, _Listing], **data: object) -> str:
    unused: dict[str, object] = dict.fromkeys(
        ("inspirations", "importable", "files", "globs", "interrupted"), ()
    )
    filled = [each for each in sections.items() if each[1]]
    return render(
        "prompt",
        **unused | data,
        opening=step.prompt.opening,
        sections=filled,
        closing=step.prompt.closing,
    )


def _diff(start: Start, change: FileTree, most_bytes: int) -> _Listing:
    return _cut("change.diff", decode(start.patch(change, binary=False)), most_bytes)


def _profile(step: Attempt) -> _Listing:
    """Only leaders are profiled. For another parent, the baseline's has to do."""
    workspace, parent = Workspace.at(step.context.folder), step.prompt.start
    name, log = "of the baseline", workspace.check / PROFILE_LOG
    if parent:
        folder = workspace.candidate(parent.search, parent.candidate)
        logs = folder.glob(f"trials/t*/profile/*/{PROFILE_LOG}")
        if own := max(logs, key=lambda each: int(each.parents[2].name[1:]), default=None):
            name, log = "of your files", own
    with suppress(untrusted_files.Unusable), untrusted_files.open_regular(log) as file:
        return _cut(name, decode(file.read(2 * PROFILE_BYTES)), PROFILE_BYTES)
    return []


def _cut(name: str, whole: str, most_bytes: int) -> _Listing:
    return [prompt_file(name, whole, most_bytes)] if whole else []


def _whole(texts: dict[str, str]) -> _Listing:
    return [prompt_file(path, text) for path, text in texts.items()]
