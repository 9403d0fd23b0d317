"""Turning a model's reply, a whole file or SEARCH/REPLACE edits, into a program."""

import ast
import re
import warnings
from typing import NamedTuple

from hillclimbd.agents.failures import CallFailed

_THINKING = re.compile(r"\A\s*<think(?:ing)?>.*?(?:</think(?:ing)?>|\Z)", re.DOTALL)
_SEARCH, _DIVIDER, _REPLACE = (
    re.compile(rf"\s*{pattern}\s*") for pattern in (r"<{5,9} ?SEARCH", "={5,9}", r">{5,9} ?REPLACE")
)
_FENCE = re.compile(r"( *)(`{3,}|~{3,})\s*([^\s`]*)[^`]*")
_PYTHON = ("python", "python3", "py")


class Program(NamedTuple):
    source: str
    notes: str


def read_reply(reply: str, source: str | None) -> Program:
    """Apply a reply to `source`, whole or not at all."""
    text = _THINKING.sub("", reply.replace("\r\n", "\n")).strip("\n")
    if not text.strip():
        raise CallFailed("empty_reply", "the model's reply was empty")
    lines = text.split("\n")
    if any(map(_SEARCH.fullmatch, lines)):
        program = (source or "").removesuffix("\n").split("\n")
        for number, (search, replace) in enumerate(_edits(lines), 1):
            program = _apply(program, search, replace, number)
    else:
        program = _whole_file(lines)
    written = "\n".join(program).rstrip() + "\n"
    if fault := _unsoundness(written):
        raise CallFailed("bad_edit", f"the program in the reply {fault}")
    return Program(written, "" if program is lines else _prose(lines))


def _edits(lines: list[str]) -> list[tuple[list[str], list[str]]]:
    edits: list[tuple[list[str], list[str]]] = []
    # 0 while reading the lines to search for, and 1 while reading their replacement.
    part: int | None = None
    for line in lines:
        if part is None and _SEARCH.fullmatch(line):
            edits.append(([], []))
            part = 0
        elif part == 0 and _DIVIDER.fullmatch(line):
            part = 1
        elif part == 1 and _REPLACE.fullmatch(line):
            part = None
        elif _SEARCH.fullmatch(line) or _REPLACE.fullmatch(line):
            break
        elif part is not None:
            edits[-1][part].append(line)
    else:
        if part is None:
            return edits
    raise CallFailed("bad_edit", "an edit lacks one of its lines SEARCH, ======= and REPLACE")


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


def _whole_file(lines: list[str]) -> list[str]:
    blocks = _fenced(lines)
    for languages in _PYTHON, ("",):
        # A shorter block beside it shows how to use the program, or the part that changed.
        if fitting := [block for language, block in blocks if language in languages]:
            return max(reversed(fitting), key=lambda block: sum(map(len, block)))
    if not blocks and not _unsoundness("\n".join(lines)) and re.search(r"[=(]", "".join(lines)):
        return lines
    raise CallFailed("bad_reply", "the reply holds neither a whole program nor an edit")


def _fenced(lines: list[str]) -> list[tuple[str, list[str]]]:
    """Return each closed code block with its language."""
    blocks = []
    opening: re.Match[str] | None = None
    body: list[str] = []
    for line in lines:
        fence = _FENCE.fullmatch(line)
        if opening is None:
            opening, body = fence, []
        elif fence and not fence[3] and fence[2].startswith(opening[2]) and fence[1] == opening[1]:
            blocks.append((opening[3].lower().partition(":")[0], body))
            opening = None
        else:
            body.append(line.removeprefix(opening[1]))
    return blocks


def _unsoundness(source: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "solution.py", "exec", dont_inherit=True)
            statements = ast.parse(source).body
    except SyntaxError as error:
        return f"is not valid Python: {error.msg}, on line {error.lineno}"
    except (ValueError, RecursionError, MemoryError) as error:
        return f"is not valid Python: {error}"
    return None if statements else "is empty"


def _prose(lines: list[str]) -> str:
    """Return what the model said before its code."""
    code = (n for n, line in enumerate(lines) if _FENCE.fullmatch(line) or _SEARCH.fullmatch(line))
    return "\n".join(lines[: next(code, 0)]).strip()
