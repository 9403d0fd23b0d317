"""Turning a model's reply, a whole file or SEARCH/REPLACE edits, into a program."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from hillclimb_client.protocol.solution_files import MAX_PATH_BYTES, SolutionFiles
from hillclimbd.runner.agents import code_blocks
from hillclimbd.runner.agents.code_blocks import FENCE, CodeBlock, python_fault
from hillclimbd.runner.agents.failures import CallFailed

_THINKING = re.compile(r"\A\s*<think(?:ing)?>.*?(?:</think(?:ing)?>|\Z)", re.DOTALL)
# Many chat templates put the opening tag in the prompt. Code that holds the closing one quotes it.
_END_OF_THINKING = re.compile(r"""(?<![`'"])</think(?:ing)?>(?![`'"])""")
_SEARCH, _DIVIDER, _REPLACE = (
    re.compile(rf"\s*{pattern}\s*") for pattern in (r"<{5,9} ?SEARCH", "={5,9}", r">{5,9} ?REPLACE")
)
_DELETE = re.compile(r"DELETE +`?([^`]+?)`? *")
_PATH_ALONE = re.compile(r"[#*`\s]*([\w./+-]+\.[a-z]\w*)[*`:\s]*")
_NEW_PATH = re.compile(r"(?:[\w.+-]*/[\w ./+-]*)?[\w.+-]+\.[A-Za-z]\w*")
_HEADING_WORDS, _MOST_TAGS = 3, 10


class ParsedReply(NamedTuple):
    # The files that the reply changes.
    files: dict[str, str]
    notes: str
    deleted: list[str]


class _Edit(NamedTuple):
    line: int
    search: list[str]
    replace: list[str]


def read_reply(reply: str, sources: Mapping[str, str], names: Sequence[str]) -> ParsedReply:
    """Apply a reply to `sources`, whole or not at all. Code without a name is for `names[0]`.

    A repository has no `names`: the reply may name any file, and must name each.
    """
    text = _without_thinking(reply.replace("\r\n", "\n")).strip("\n")
    if not text.strip():
        raise CallFailed("empty_reply", "the model's reply was empty")
    solution, lines = SolutionFiles(names) if names else None, text.split("\n")
    required = solution.required if solution else []
    deleted = _take_deletions(lines, sources, required) if not solution or solution.globs else []
    file_named = (
        partial(_file_named, lines, sources, solution)
        if solution
        else partial(_path_named, lines, sources)
    )
    blocks = [b for b in code_blocks.find_blocks(lines) if not any(map(_SEARCH.fullmatch, b.body))]
    versions: dict[str | None, list[CodeBlock]] = defaultdict(list)
    for block in blocks:
        versions[file_named(block.line)].append(block)
    unnamed, edits = versions.pop(None, []), _edits(lines)
    if solution and not edits and (more := code_blocks.fitting(unnamed, solution.main)):
        versions[solution.main] = _with_later(versions[solution.main], more)
    if not (edits or any(block.is_closed for block in blocks)):
        versions.clear()
    written = {
        name: code_blocks.choose_program(each, lines, name)
        for name, each in versions.items()
        if name
    }
    if edits:
        edited = _edited(edits, file_named, sources, solution.main if solution else None)
        if both := written.keys() & edited.keys():
            raise CallFailed("bad_edit", f"it gives {min(both)} both whole and as edits")
        written |= edited
    elif solution and not blocks and _is_bare_program(text, solution.main):
        written[solution.main] = lines
    elif blocks and not (solution or written or deleted):
        raise CallFailed("bad_edit", "its code has no file's path on the line before it")
    if not written and not deleted:
        raise CallFailed("bad_reply", "the reply holds neither a whole program nor an edit")

    files = {name: "\n".join(body).rstrip() + "\n" for name, body in written.items()}
    for name, content in files.items():
        # A repository may be written for a later Python than ours.
        is_checked = name.endswith(".py") and (
            solution or not python_fault(sources.get(name, ""), False)
        )
        if is_checked and (fault := python_fault(content, name in required)):
            raise CallFailed("bad_edit", f"{name}, as the reply leaves it, {fault}")
    paths = {*sources, *files}
    if clashes := paths & {str(folder) for path in paths for folder in PurePath(path).parents}:
        raise CallFailed("bad_edit", f"{min(clashes)} cannot be both a file and a folder")
    return ParsedReply(files, _prose(lines), [name for name in deleted if name not in files])


def _without_thinking(reply: str) -> str:
    if opened := _THINKING.match(reply):
        return reply[opened.end() :]
    for tag in islice(_END_OF_THINKING.finditer(reply), _MOST_TAGS):
        before = reply[: tag.start()].split("\n")
        marks = sum(
            bool(_SEARCH.fullmatch(each)) - bool(_REPLACE.fullmatch(each)) for each in before
        )
        if not marks and all(block.is_closed for block in code_blocks.find_blocks(before)):
            return reply[tag.end() :]
    return reply


def _with_later(named: list[CodeBlock], unnamed: list[CodeBlock]) -> list[CodeBlock]:
    """Code without a name, after a file that has one, may be a correction of it."""
    if not named:
        return unnamed
    later = (b for b in unnamed if b.line > named[0].line and b.language == named[0].language)
    return sorted([*named, *later])


def _is_bare_program(text: str, name: str) -> bool:
    return name.endswith(".py") and bool(re.search(r"[=(]", text)) and not python_fault(text)


def _take_deletions(
    lines: list[str], sources: Mapping[str, str], required: Sequence[str]
) -> list[str]:
    """Blank each line that says `DELETE path`, and return the paths."""
    deleted = []
    for number, line in enumerate(lines):
        if (found := _DELETE.fullmatch(line)) and found[1] in sources:
            if found[1] in required:
                raise CallFailed("bad_edit", f"{found[1]} cannot be deleted")
            deleted.append(found[1])
            lines[number] = ""
    return deleted


def _file_named(
    lines: list[str], sources: Mapping[str, str], solution: SolutionFiles, start: int
) -> str | None:
    """Return the file that a block's opening line names, or a short line just before it."""
    heading = _line_before(lines, start)
    heading = heading if len(heading.split()) <= _HEADING_WORDS else ""
    known = [path for path in {*solution.required, *sources} if path in solution]
    for word in re.findall(r"[\w./+-]*\w", f"{lines[start]} {heading}"):
        path: str = word.removeprefix("./")
        # A glob such as `*` would match any word, so a new file's path needs a dot or a slash.
        is_new = path in solution and re.search("[./]", path)
        if path in known or (is_new and len(path.encode()) <= MAX_PATH_BYTES):
            return path
        # Models also give more or fewer of a file's folders than it has.
        alike = [each for each in known if each.endswith(f"/{path}") or path.endswith(f"/{each}")]
        if len(alike) == 1:
            return alike[0]
    if solution.globs and (other := _PATH_ALONE.fullmatch(heading)):
        raise CallFailed("bad_edit", f"{other[1]} matches none of {', '.join(solution.globs)}")
    return None


def _path_named(lines: list[str], sources: Mapping[str, str], start: int) -> str | None:
    """The same for a repository, where any path that stands alone may be a new file's."""
    heading = re.sub(r"(?i)^(new )?file:?[*` ]+", "", _line_before(lines, start).strip("#*`: "))
    for word in heading, *re.findall(r"[\w./+-]*\w", f"{lines[start]} {heading}"):
        if (path := word.removeprefix("./")) in sources:
            return path
        if len(alike := [each for each in sources if each.endswith(f"/{path}")]) == 1:
            return alike[0]
    for word in heading, *lines[start].replace(":", " ").split()[1:]:
        path = posixpath.normpath(word)
        if _NEW_PATH.fullmatch(word) and len(path.encode()) <= MAX_PATH_BYTES:
            if path.startswith(("/", "..")):
                raise CallFailed("bad_edit", f"{word} lies outside the folder that may be edited")
            return path
    return None


def _line_before(lines: list[str], start: int) -> str:
    above = reversed(lines[max(start - 2, 0) : start])
    return next((line for line in above if line.strip() and not FENCE.fullmatch(line)), "")


def _edits(lines: list[str]) -> list[_Edit]:
    edits: list[_Edit] = []
    # The list that the lines being read belong to.
    part: list[str] | None = None
    for number, line in enumerate(lines):
        if part is None and _SEARCH.fullmatch(line):
            edits.append(_Edit(number, [], []))
            part = edits[-1].search
        elif edits and part is edits[-1].search and _DIVIDER.fullmatch(line):
            part = edits[-1].replace
        elif edits and part is edits[-1].replace and _REPLACE.fullmatch(line):
            part = None
        elif _SEARCH.fullmatch(line) or _REPLACE.fullmatch(line):
            break
        elif part is not None:
            part.append(line)
    else:
        if part is None:
            return edits
    raise CallFailed("bad_edit", "an edit lacks one of its lines SEARCH, ======= and REPLACE")


def _edited(
    edits: list[_Edit],
    file_named: Callable[[int], str | None],
    sources: Mapping[str, str],
    name: str | None,
) -> dict[str, list[str]]:
    """An edit without a file's name is for the same file as the one before it."""
    written: dict[str, list[str]] = {}
    for number, edit in enumerate(edits, 1):
        name = file_named(edit.line) or name or _only_file_with(edit, sources, number)
        program = written.get(name, sources.get(name, "").removesuffix("\n").split("\n"))
        written[name] = _apply(program, edit.search, edit.replace, number)
    return written


def _only_file_with(edit: _Edit, sources: Mapping[str, str], number: int) -> str:
    fragment = "\n".join(_trimmed(edit.search))
    if len(holders := [name for name, text in sources.items() if fragment in text]) != 1:
        raise CallFailed("bad_edit", f"edit {number} has no file's path on the line before it")
    return holders[0]


def _apply(program: list[str], search: list[str], replace: list[str], number: int) -> list[str]:
    """Match whole lines as written; or else at another depth; or else part of a line."""
    wanted = _trimmed(search)
    if not wanted:
        raise CallFailed("bad_edit", f"edit {number} has nothing under SEARCH")
    places = [
        (start, shift)
        for start in range(len(program) - len(wanted) + 1)
        if (shift := _shift(wanted, program[start : start + len(wanted)])) is not None
    ]
    places = [(start, shift) for start, shift in places if shift == ("", "")] or places
    if len(places) == 1:
        start, (old, new) = places[0]
        moved = [new + line.removeprefix(old) if line.strip() else "" for line in replace]
        return program[:start] + moved + program[start + len(wanted) :]
    text, fragment = "\n".join(program), "\n".join(wanted)
    if (matches := len(places) or text.count(fragment)) == 1:
        return text.replace(fragment, "\n".join(replace)).split("\n")
    outcome = f"matches {matches} places; give more lines" if matches else "matches nothing"
    raise CallFailed("bad_edit", f"edit {number}, at {wanted[0].strip()!r:.80}, {outcome}")


def _trimmed(lines: list[str]) -> list[str]:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _shift(wanted: list[str], found: list[str]) -> tuple[str, str] | None:
    """Return the indentation to take off and to put on that makes `wanted` into `found`."""
    if wanted[0].strip() != found[0].strip():
        return None
    old, new = (line[: len(line) - len(line.lstrip())] for line in (wanted[0], found[0]))
    while old and new and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    shifted = [(new + line.removeprefix(old)).rstrip() for line in wanted]
    return (old, new) if shifted == [line.rstrip() for line in found] else None


def _prose(lines: list[str]) -> str:
    """Return what the model said before its code."""
    code = (n for n, line in enumerate(lines) if FENCE.fullmatch(line) or _SEARCH.fullmatch(line))
    return "\n".join(lines[: next(code, 0)]).strip()
