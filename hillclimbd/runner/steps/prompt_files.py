"""Adding candidates' files to a prompt, which the daemon writes without reading any."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import TypedDict

from hillclimbd.model.prompt_templates import render
from hillclimbd.model.steps import Attempt, PromptSource
from hillclimbd.model.text_encoding import decode, truncate
from hillclimbd.runner.workspace.candidate_store import CandidateStore, with_values
from hillclimbd.runner.workspace.file_tree import FileTree

# For each file. A whole program may take a few times as much.
_MAX_LISTED_BYTES = 400_000
_MAX_INSPIRATION_BYTES = 30_000
_PROGRAM_FACTOR = 4


class PromptFile(TypedDict):
    name: str
    text: str
    truncated: bool


def prepare_prompt(
    step: Attempt, tell_user: Callable[[str], None]
) -> tuple[dict[str, str], FileTree, Callable[..., str]]:
    """Return the text of the parent's files, the files to start with, and a prompt renderer."""
    prompt, files, store = step.prompt, step.context.problem.files, CandidateStore(step.context)

    def load(source: PromptSource) -> FileTree:
        return with_values(store.load(source.search, source.candidate), source.values, "default")

    parent, others = load(prompt.start) if prompt.start else {}, [*map(load, prompt.inspirations)]
    members: FileTree = {}
    if step.operator == "ensemble" and files.main.endswith(".py") and others:
        paths = (f"{files.companion_prefix}{number}.py" for number in itertools.count(1))
        free = (path for path in paths if path not in parent)
        members = {next(free): tree[files.main] for tree in others}
    listed = _listing(parent, _MAX_LISTED_BYTES)
    if step.route.direct and (cut := next((e["name"] for e in listed if e["truncated"]), None)):
        tell_user(
            f"{step.route.label} sees only the start of {cut}: a prompt holds {_MAX_LISTED_BYTES:,}"
            f" bytes of a file, and {_PROGRAM_FACTOR} times that in all. Move data out of the"
            " solution, or use a coding agent."
        )
    renderer = partial(
        render,
        "prompt",
        opening=prompt.opening,
        inspirations=[
            {"summary": source.summary, "files": _listing(tree, _MAX_INSPIRATION_BYTES)}
            for source, tree in zip(prompt.inspirations, others, strict=True)
        ],
        sections=(),
        importable=list(members),
        files=listed,
        globs=files.globs,
        direct=step.route.direct,
        closing=prompt.closing,
    )
    return {path: decode(blob.read()) for path, blob in parent.items()}, parent | members, renderer


def prompt_file(name: str, whole: str, most_bytes: int | None = None) -> PromptFile:
    text = whole if most_bytes is None else truncate(whole, most_bytes)
    return {"name": name, "text": text.rstrip(), "truncated": text.rstrip() != whole.rstrip()}


def _listing(tree: FileTree, most_bytes: int) -> list[PromptFile]:
    listed = []
    room = _PROGRAM_FACTOR * most_bytes
    for path, blob in tree.items():
        listed.append(entry := prompt_file(path, decode(blob.read()), min(most_bytes, room)))
        room -= len(entry["text"].encode())
    return listed
