"""Differences between files: as hunks, and as a patch that `git apply` takes."""

import base64
import hashlib
import os
import re
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from hillclimbd.runner.workspace.file_tree import ABSENT, LINK, Blob

_CONTEXT_LINES = 3
# Edits with more than twice this many lines between them can be dropped one without the other.
_CONTEXT_OF_A_PART = 1
# difflib takes quadratic time. A longer stretch of lines is replaced as a whole.
_MOST_LINES_COMPARED = 10_000
_BINARY_LINE_BYTES = 52
_LINE_LENGTHS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_TO_QUOTE = re.compile(rb'["\\\x00-\x1f\x7f]')

# By path, a file's old and new form.
Changes = Mapping[str, tuple[Blob, Blob]]


class _Edit(NamedTuple):
    old: range
    new: range


def lines_of(blob: Blob) -> list[bytes]:
    """Only a line feed ends a line, as in Git."""
    return re.findall(rb"[^\n]*\n|[^\n]+", blob.read())


def is_binary(blob: Blob) -> bool:
    return b"\0" in blob.read()


def count_parts(old: Blob, new: Blob) -> int:
    """A new file has none. Any other whose lines cannot be compared has one."""
    if old.mode != new.mode or is_binary(old) or is_binary(new):
        return int(old != ABSENT)
    return len(_hunks(lines_of(old), lines_of(new), _CONTEXT_OF_A_PART))


def without_parts(old: Blob, new: Blob, dropped: Container[int | None]) -> Blob:
    before, after = lines_of(old), lines_of(new)
    for number, hunk in reversed(list(enumerate(_hunks(before, after, _CONTEXT_OF_A_PART)))):
        if number in dropped:
            first, last = hunk[0], hunk[-1]
            after[first.new.start : last.new.stop] = before[first.old.start : last.old.stop]
    return Blob.of(b"".join(after), new.mode)


def _hunks(old: list[bytes], new: list[bytes], context: int) -> list[list[_Edit]]:
    hunks: list[list[_Edit]] = []
    for edit in _edits(old, new):
        if not hunks or edit.old.start - hunks[-1][-1].old.stop > 2 * context:
            hunks.append([])
        hunks[-1].append(edit)
    return hunks


def _edits(old: list[bytes], new: list[bytes]) -> Iterator[_Edit]:
    start = _common_start(old, new)
    end = _common_start(old[start:][::-1], new[start:][::-1])
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(a), len(b)) > _MOST_LINES_COMPARED:
        yield _Edit(range(start, start + len(a)), range(start, start + len(b)))
        return
    for tag, a_from, a_to, b_from, b_to in SequenceMatcher(None, a, b).get_opcodes():
        if tag != "equal":
            yield _Edit(range(start + a_from, start + a_to), range(start + b_from, start + b_to))


def _common_start(old: list[bytes], new: list[bytes]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def write_patch(changes: Changes, object_format: str = "sha1", binary: bool = True) -> bytes:
    """Without `binary`, such a file is only named, and the patch is for reading."""
    pieces: list[bytes] = []
    for path, (old, new) in sorted(changes.items()):
        # Git has no single entry for a file that becomes a link, or the reverse.
        other_kind = old.mode and new.mode and (old.mode == LINK) != (new.mode == LINK)
        for before, after in [(old, ABSENT), (ABSENT, new)] if other_kind else [(old, new)]:
            pieces += _file_patch(path, before, after, object_format, binary) if old != new else []
    return b"".join(pieces)


def _file_patch(
    path: str, old: Blob, new: Blob, object_format: str, binary: bool
) -> Iterator[bytes]:
    a, b = (_quoted(f"{side}/{path}") for side in "ab")
    yield b"diff --git %b %b\n" % (a, b)
    if not old.mode:
        yield b"new file mode %o\n" % new.mode
    elif not new.mode:
        yield b"deleted file mode %o\n" % old.mode
    elif old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    if old.digest == new.digest:
        return
    a, b = (name if blob.mode else b"/dev/null" for name, blob in [(a, old), (b, new)])
    if not (is_binary(old) or is_binary(new)):
        tab = b"\t" * (" " in path)  # Or `patch` would take the rest of the name for a date.
        yield b"--- %b%b\n+++ %b%b\n" % (a, tab * bool(old.mode), b, tab * bool(new.mode))
        yield from _text_patch(lines_of(old), lines_of(new))
    elif binary:
        ids = tuple(_object_id(each, object_format) for each in (old, new))
        yield b"index %b..%b\nGIT binary patch\n" % ids
        yield from (*_literal(new.read()), *_literal(old.read()))
    else:
        yield b"Binary files %b and %b differ\n" % (a, b)


def _text_patch(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for hunk in _hunks(old, new, _CONTEXT_LINES):
        first, last = hunk[0], hunk[-1]
        above = min(_CONTEXT_LINES, first.old.start)
        below = min(_CONTEXT_LINES, len(old) - last.old.stop)
        spans = (
            (one.start - above, other.stop + below) for one, other in zip(first, last, strict=True)
        )
        yield b"@@ -%b +%b @@\n" % tuple(b"%d,%d" % (at + (to > at), to - at) for at, to in spans)
        at = first.old.start - above
        for edit in hunk:
            yield from _marked(b" ", old[at : edit.old.start])
            yield from _marked(b"-", old[edit.old.start : edit.old.stop])
            yield from _marked(b"+", new[edit.new.start : edit.new.stop])
            at = edit.old.stop
        yield from _marked(b" ", old[at : at + below])


def _marked(mark: bytes, lines: Iterable[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _literal(content: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(content)
    packed = zlib.compress(content)
    for at in range(0, len(packed), _BINARY_LINE_BYTES):
        piece = packed[at : at + _BINARY_LINE_BYTES]
        yield b"%c%b\n" % (_LINE_LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"


def _object_id(blob: Blob, object_format: str) -> bytes:
    content = blob.read()
    name = hashlib.new(object_format, b"blob %d\0%b" % (len(content), content)).hexdigest().encode()
    return name if blob.mode else b"0" * len(name)


def _quoted(path: str) -> bytes:
    raw = os.fsencode(path)
    escaped = _TO_QUOTE.sub(lambda found: b"\\%03o" % ord(found[0]), raw)
    return raw if escaped == raw else b'"%b"' % escaped
