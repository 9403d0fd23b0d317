"""Telling an EVOLVE-BLOCK marker from a mention of one, in a file of any language."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_NAME = re.compile(r"EVOLVE-BLOCK-(START|END)(?![A-Za-z0-9])")
# Only this much on each side of the name is looked at, which bounds the patterns' work.
_CONTEXT_CHARACTERS = 200

# Any run of punctuation may open a comment, and so may a few words.
_OPENER = r"(?:[^\w\s]+|(?i:@?rem|dnl|c))"
_ONE_OPENER = re.compile(rf"\s*\d*{_OPENER}\s*(?:[-=*~<>]{{2,}}\s*)?")
_OPENERS = re.compile(rf"\W*(?:{_OPENER}\W*)?")
_OPENER_AFTER_CODE = re.compile(r"([^\w\s]+|\b(?i:rem|dnl))\s*(?:[-=*~]{2,}\s*)?$")
_PROSE_PUNCTUATION = "-:,.([=>/&+|*`—"
_CLOSER = re.compile(r"[^\w.,]*")
_QUOTED = re.compile(r"""(?<!\w)[bfruBFRU]{0,2}(["'`])(?:\\.|(?!\1)[^\\])*\1(?!\w)""")

# A block comment must begin its line, since `/*` and `(*` also occur in globs and in C.
_PASSAGES = (
    r"(?P<comment>^[ \t]*(?:/\*[\s*!].*?(?:\*/|\Z)|\(\*[\s*].*?(?:\*\)|\Z)"
    r"|\{-[\s|].*?(?:-\}|\Z)|<!--.*?(?:-->|\Z)))"
    r"|(?P<string>(?P<quotes>%s)(?:\\.|.)*?(?:(?P=quotes)|\Z))"
    r"""|\#[^\n]*|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?"""
)
_PYTHON_PASSAGE = re.compile(_PASSAGES % "\"{3}|'{3}", re.DOTALL | re.MULTILINE)
_OTHER_PASSAGE = re.compile(_PASSAGES % '"{3}', re.DOTALL | re.MULTILINE)


class Marker(NamedTuple):
    # From 1.
    line: int
    kind: str
    # True for a comment that holds nothing else. Any other counts as prose if it has no partner.
    certain: bool
    # Where the docstring or block comment that it lies in begins.
    documentation: int | None


class _Passage(NamedTuple):
    start: int
    end: int
    is_documentation: bool


def find(source: str, name: str) -> Iterator[Marker]:
    """Yield the lines that may be markers. A line that names two of them is prose."""
    if not _NAME.search(source):
        return
    lines = source.split("\n")
    offsets = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
    named = {number: line for number, line in enumerate(lines) if len(_NAME.findall(line)) == 1}
    parts = {number: _NAME.split(line.strip()) for number, line in named.items()}
    forms = set(map(tuple, parts.values()))
    passages = list(_passages(source, name))
    for number, (before, kind, after) in parts.items():
        offset = offsets[number] + named[number].index(f"EVOLVE-BLOCK-{kind}")
        index = bisect.bisect(passages, offset, key=lambda passage: passage.start) - 1
        inside = passages[index] if index >= 0 and offset < passages[index].end else None
        documentation = inside.start if inside and inside.is_documentation else None
        # Two lines that differ only in START and END show a comment syntax that we do not know.
        twinned = (before, "END" if kind == "START" else "START", after) in forms
        before, after = before[-_CONTEXT_CHARACTERS:], after[:_CONTEXT_CHARACTERS]
        closed = bool(_CLOSER.fullmatch(after))
        if _is_quoted(before, after):
            # Smalltalk's comments look like strings, and some write Python's that way.
            possible = twinned and not (before + after).strip("\"' ")
        elif _OPENERS.fullmatch(before):
            possible = closed or twinned or (bool(before) and not inside)
        else:
            after_code = _follows_code(before) and documentation is None and (closed or not inside)
            possible = after_code or (twinned and closed)
        if possible:
            alone = closed and _ONE_OPENER.fullmatch(before) and not _is_quoted(before, after)
            yield Marker(number + 1, kind, bool(alone) and not inside, documentation)


def _is_quoted(before: str, after: str) -> bool:
    strings = _QUOTED.finditer(f"{before} {after}")
    return any(each.start() < len(before) < each.end() for each in strings)


def _follows_code(before: str) -> bool:
    opener = _OPENER_AFTER_CODE.search(before)
    if not opener or (len(opener[1]) == 1 and opener[1] in _PROSE_PUNCTUATION):
        return False
    return not before.startswith(f"{opener[1]} ")  # The comment began earlier.


def _passages(source: str, name: str) -> Iterator[_Passage]:
    """Yield the block comments and triple-quoted strings that span lines."""
    for found in (_PYTHON_PASSAGE if name.endswith(".py") else _OTHER_PASSAGE).finditer(source):
        if (found["comment"] or found["string"]) and "\n" in found[0]:
            # A string that is used as a value may hold a prompt or a kernel with a block in it.
            lead = source[max(found.start() - _CONTEXT_CHARACTERS, 0) : found.start()]
            lead = "\n" + lead.rstrip("rRuU").rstrip(" \t")
            docstring = lead.endswith("\n") and not lead.rstrip().endswith(tuple("(,=[\\"))
            yield _Passage(*found.span(), bool(found["comment"]) or docstring)
