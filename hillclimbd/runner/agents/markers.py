"""EVOLVE-BLOCK markers: where a file has them, only the lines between them may change."""

import itertools

from hillclimbd.runner.agents import marker_lines


class MarkerError(ValueError):
    pass


def blocks(source: str, name: str) -> list[range]:
    """Return the numbers, from 1, of the lines inside each block."""
    runs = itertools.groupby(marker_lines.find(source, name), lambda marker: marker.kind)
    markers = [_likeliest(list(run)) for _, run in runs]
    if markers and markers[0].kind == "END":
        _refuse_if_certain(markers.pop(0))
    if len(markers) % 2:
        _refuse_if_certain(markers.pop())
    lines = source.split("\n")
    pairs = zip(markers[::2], markers[1::2], strict=True)
    return [range(a.line + 1, b.line) for a, b in pairs if not _is_example(a, b, lines)]


def blocks_of_parent(source: str, name: str) -> list[range]:
    """A stray marker that an agent put into an unmarked file does not restrict its descendants."""
    try:
        return blocks(source, name)
    except MarkerError:
        return []


def check_frame(before: str, after: str, name: str) -> None:
    """Raise unless all outside the blocks is as it was, apart from blank lines and line ends."""
    if not (expected := blocks_of_parent(before, name)):
        return
    if len(found := blocks(after, name)) != len(expected):
        raise MarkerError(
            f"it has {len(found)} pairs of EVOLVE-BLOCK markers instead of {len(expected)}"
        )
    for old, new in itertools.zip_longest(_frame(before, expected), _frame(after, found)):
        if old != new:
            change = f"{(old or 'nothing').strip()!r:.80} became {(new or 'nothing').strip()!r:.80}"
            raise MarkerError(f"it changes a line outside the EVOLVE-BLOCK markers: {change}")


def _likeliest(run: list[marker_lines.Marker]) -> marker_lines.Marker:
    """Of several STARTs or ENDs in a row, one is the marker. In doubt, it is the innermost."""
    certain = [marker for marker in run if marker.certain]
    if len(certain) > 1:
        _refuse_if_certain(certain[1])
    return certain[0] if certain else run[-1 if run[0].kind == "START" else 0]


def _refuse_if_certain(unpaired: marker_lines.Marker) -> None:
    if unpaired.certain:
        raise MarkerError(
            f"the EVOLVE-BLOCK-{unpaired.kind} on line {unpaired.line} has no partner"
        )


def _is_example(start: marker_lines.Marker, end: marker_lines.Marker, lines: list[str]) -> bool:
    """Whether both lie in one docstring or one comment, with no code between them."""
    if start.certain and end.certain:
        return False
    if start.documentation is not None:
        return start.documentation == end.documentation
    first_words = {line.split()[0] for line in lines[start.line - 1 : end.line] if line.strip()}
    one_comment = len(first_words) == 1 and not first_words.pop()[0].isalnum()
    return one_comment or end.line == start.line + 1


def _frame(source: str, editable: list[range]) -> list[str]:
    inside = set(itertools.chain.from_iterable(editable))
    lines = enumerate(source.split("\n"), 1)
    return [line.rstrip() for number, line in lines if number not in inside and line.strip()]
