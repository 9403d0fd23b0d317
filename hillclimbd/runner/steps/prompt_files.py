"""Adding candidates' files to a prompt, which the daemon writes without reading any."""

import itertools
import re
from pathlib import Path

from hillclimbd.model.documents import decode
from hillclimbd.model.steps import Attempt, PromptSource
from hillclimbd.runner.workspace.candidate_store import CandidateStore, with_values
from hillclimbd.runner.workspace.file_tree import FileTree

# For each file. A whole program may take a few times as much.
_MAX_LISTED_BYTES = 400_000
_MAX_INSPIRATION_BYTES = 30_000
_PROGRAM_FACTOR = 4


def prepare_prompt(step: Attempt) -> tuple[str, dict[str, str], FileTree]:
    """Return the whole prompt, the text of the parent's files, and the files to start with."""
    prompt, files, store = step.prompt, step.context.problem.files, CandidateStore(step.context)

    def load(source: PromptSource) -> FileTree:
        return with_values(store.load(source.search, source.candidate), source.values, "default")

    parent, others = load(prompt.start) if prompt.start else {}, [*map(load, prompt.inspirations)]
    sections = [
        f"# Another program: {source.summary}\n\n{_listing(tree, _MAX_INSPIRATION_BYTES)}"
        for source, tree in zip(prompt.inspirations, others, strict=True)
    ]
    members: FileTree = {}
    if step.operator == "ensemble" and files.main.endswith(".py") and others:
        paths = (f"{files.companion_prefix}{number}.py" for number in itertools.count(1))
        free = (path for path in paths if path not in parent)
        members = {next(free): tree[files.main] for tree in others}
        names = ", ".join(f"`{path}`" for path in members)
        sections.append(f"Those programs lie beside your solution, and can be imported: {names}.\n")
    if parent:
        sections.append(f"# Your files\n\n{_listing(parent, _MAX_LISTED_BYTES)}")
    if globs := " or ".join(f"`{each}`" for each in files.globs):
        how = " To delete one, write a line `DELETE path`." * step.route.direct
        sections.append(f"You may add, move and delete files whose paths match {globs}.{how}\n")
    sources = {path: decode(blob.read()) for path, blob in parent.items()}
    return "\n".join([prompt.opening, *sections, prompt.closing]), sources, parent | members


def _listing(tree: FileTree, most_bytes: int) -> str:
    sections, room = [], _PROGRAM_FACTOR * most_bytes
    for path, blob in tree.items():
        content = blob.read()
        shown = content[: min(most_bytes, room)]
        room -= len(shown)
        text = decode(shown).rstrip()
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
        language = "python" if path.endswith(".py") else Path(path).suffix[1:]
        rest = "\nThe rest is too long to show.\n" if len(content) > len(shown) else ""
        sections.append(f"## {path}\n\n{fence}{language}\n{text}\n{fence}\n{rest}")
    return "\n".join(sections)
