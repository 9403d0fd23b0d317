"""A candidate as a change to the start: reading one, checking it and describing it."""

import json
import os
import re
from collections.abc import Collection, Iterable

from hillclimb_client.protocol.git import joined, split
from hillclimb_client.protocol.solution_files import PARAMS
from hillclimbd.model.outcomes import Written
from hillclimbd.model.params import Values, defaults
from hillclimbd.model.repository import ChangeFacts, Part
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.repository.checkout import folders_above, tools_folders
from hillclimbd.runner.repository.edit_rules import is_source
from hillclimbd.runner.repository.start import Start, read_blob
from hillclimbd.runner.sandbox.untrusted_files import Unusable
from hillclimbd.runner.workspace import candidate_store, patch
from hillclimbd.runner.workspace.file_tree import ABSENT, LINK, MAX_FILE_BYTES, Blob, FileTree

MAX_FILES, MAX_BYTES = 1000, 1 << 24
_MOST_NAMED = 3
_SUSPICIOUS = {
    "touches the clock": re.compile(
        rb"\b(perf_counter|process_time|monotonic|clock_gettime|gettimeofday|timeit|_*rdtsc|hrtime"
        rb"|nanoTime|currentTimeMillis|(steady|system|high_resolution)_clock|faketime|freezegun)"
        rb"|\b(time\.(time|Now|Since)|Instant::now|(performance|Date|datetime)\.now)\b|\bclock\("
        rb"|setattr\(\s*_?time\b|(import|from) +time\b"
    ),
    "inspects its caller": re.compile(
        rb"_getframe|\bf_back\b|inspect\.(stack|currentframe|getouterframes)|(extract|walk)_stack"
        rb"|runtime\.Callers?\b|\bbacktrace\(|Backtrace::|__builtin_return_address|StackWalker"
        rb"|(get|capture)StackTrace|Error\(\)\)?\.stack|sys\.modules\W+(get\W+)?__main__"
        rb"|import +__main__|in +sys\.(modules|argv)|PYTEST_CURRENT_TEST|HILLCLIMB_(?!PARAMS|CPUS)"
    ),
}


def read_change(
    start: Start, root: str, paths: Iterable[str], generated: Collection[str]
) -> tuple[FileTree, str | None]:
    """Return the allowed part of what an agent did at these paths, and why any other is refused.

    What Git ignores is left out, and so is what the baseline's own commands write.
    """
    paths = sorted(path for path in paths if ".git" not in path.split("/"))
    new = [path for path in paths if path not in start.files and path not in generated]
    change: FileTree = {}
    refusals, size = [], 0
    for path in sorted(start.files.intersection(paths).union(_not_ignored(start, new, generated))):
        key = start.key_of(path)
        reason = start.rules.refusal(key)
        if path in generated and (reason or not is_source(path)):
            continue
        before = _before(start, key)
        if (blob := read_blob(root, path, max(MAX_FILE_BYTES, len(before.read())))) == before:
            continue
        if len(blob.read()) > MAX_FILE_BYTES:
            reason = f"is over the limit of {MAX_FILE_BYTES >> 20} MiB"
        if reason := reason or _link_fault(path, blob):
            refusals.append(f"{key if key.isprintable() else ascii(key)}, which {reason}")
            continue
        change[key], size = blob, size + len(blob.read())
        if len(change) > MAX_FILES or size > MAX_BYTES:
            raise Unusable(
                f"its change is over the limit of {MAX_FILES} files or {MAX_BYTES >> 20} MiB"
            )
    if len(refusals) > _MOST_NAMED:
        refusals[_MOST_NAMED:] = [f"{len(refusals) - _MOST_NAMED} more"]
    refused = f"it changes {'; and '.join(refusals)}" if refusals else None
    return with_parameters(start, change), refused


def _before(start: Start, key: str) -> Blob:
    """A submodule's file is not among the start's, and yet may be unchanged."""
    path = start.path_of(key)
    return read_blob(str(start.root), path, cap=None) if path in start.layer.paths else ABSENT


def _not_ignored(start: Start, paths: Collection[str], generated: Iterable[str]) -> list[str]:
    """Filter paths that are not among the start's files, by rules that no candidate can change."""
    named = start.repository.protected.items()
    submodules = tuple(f"{start.path_of(key)}/" for key, why in named if why == "submodule")
    # What is new in a submodule is a by-product. Elsewhere, Git ignores what the start has.
    old = start.layer.paths
    paths = [p for p in paths if (p in old if p.startswith(submodules) else p not in old)]
    if not paths:
        return []
    of_tools = tools_folders([*paths, *generated, *start.layer.paths.keys() - start.files])
    paths = [path for path in paths if not path.startswith(of_tools)]
    # `./` keeps a name from being read as a pattern. Git gives up at a path below a link.
    links = tuple(f"{path}/" for path in folders_above(paths) if os.path.islink(start.root / path))
    asked = joined(f"./{path}" for path in paths if not path.startswith(links))
    answer = start.git().run("check-ignore", "--no-index", "-z", "--stdin", given=asked)
    ignored = set(split(answer.stdout))
    return [path for path in paths if f"./{path}" not in ignored]


def _link_fault(path: str, blob: Blob) -> str | None:
    if blob.mode != LINK:
        return None
    target = os.path.normpath(os.path.join(os.path.dirname(path), os.fsdecode(blob.read())))
    return "is a link that leaves the repository" if target.startswith(("/", "..")) else None


def broken(blob: Blob) -> Blob:
    """Return a file that is a syntax error in any language."""
    text = b")( hillclimb broke this file, to see that the benchmark runs it\n"
    return Blob.of(text, blob.mode) if blob.mode and blob.mode != LINK else blob


def with_parameters(start: Start, change: FileTree) -> FileTree:
    """A `params.json` that declares parameters is in every candidate, so that each is tuned."""
    if PARAMS in change or start.rules.refusal(PARAMS):
        return change
    declared = {PARAMS: start.blob(PARAMS)}
    if declared[PARAMS].mode and candidate_store.describe(declared).params:
        return change | declared
    return change


def with_values(change: FileTree, values: Values | None) -> FileTree:
    """Tuned values become the defaults, so that what is measured is what is merged."""
    space = candidate_store.describe({PARAMS: change[PARAMS]}).params if values else None
    if not (space and values) or values == defaults(space):
        return change
    declared = json.loads(decode(change[PARAMS].read()))
    for name, value in (each for each in values.items() if each[1] != space[each[0]].default):
        declared[name] |= dict.fromkeys({"default"} | ({"value"} & declared[name].keys()), value)
    text = json.dumps(declared, indent=2, ensure_ascii=False) + "\n"
    return change | {PARAMS: Blob.of(text.encode(), change[PARAMS].mode)}


def without_parts(start: Start, change: FileTree, dropped: Collection[Part]) -> FileTree:
    kept: FileTree = {}
    for key, blob in change.items():
        numbers = {number for path, number in dropped if path == key}
        if None not in numbers:
            kept[key] = patch.without_parts(start.blob(key), blob, numbers) if numbers else blob
    return kept


def describe(start: Start, change: FileTree, refused: str | None = None) -> Written:
    written = candidate_store.describe(change)
    if start.repository.compares_revisions:
        return written.model_copy(update={"params": None, "params_error": None})
    both = {key: (old, new) for key, new in change.items() if (old := start.blob(key)) != new}
    suspicious = []
    for key, (old, new) in both.items():
        added = {*map(bytes.strip, patch.lines_of(new))} - {*map(bytes.strip, patch.lines_of(old))}
        text = b"\n".join(added) if is_source(key) else b""
        suspicious += [f"{key} {what}" for what, found in _SUSPICIOUS.items() if found.search(text)]
    facts = ChangeFacts(
        hunks={key: patch.count_parts(*each) for key, each in both.items()},
        refused=refused,
        suspicious=suspicious[:_MOST_NAMED],
    )
    # A project's own `params.json` need not declare anything.
    return written.model_copy(update={"change": facts, "params_error": None})
