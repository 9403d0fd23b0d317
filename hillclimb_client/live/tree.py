"""A tree as rows, drawn like a graph of commits so that depth costs no width.

The child with the most descendants comes last and stays in its parent's column. Every other child
has at most half of its parent's descendants, so n nodes need no more than log2(n) + 1 columns.
"""


class TreeLayout:
    def __init__(self) -> None:
        self._parents: dict[str, str | None] = {}
        self._children: dict[str | None, list[str]] = {}
        self._rows: dict[str, str] = {}

    def add(self, name: str, parent: str | None) -> None:
        """A parent is added before its children."""
        self._parents[name] = parent
        self._children.setdefault(parent, []).append(name)

    def rows(self) -> dict[str, str]:
        """Map each name, from the top row down, to the lines on its left."""
        if len(self._rows) != len(self._parents):
            self._rows = self._lay_out()
        return self._rows

    def _lay_out(self) -> dict[str, str]:
        sizes = dict.fromkeys(self._parents, 1)
        for name, parent in reversed(self._parents.items()):
            if parent:
                sizes[parent] += sizes[name]
        rows = {}
        # No recursion: a chain may be thousands deep.
        stack = [(root, "", "") for root in reversed(self._children[None])]
        while stack:
            name, lines, below = stack.pop()
            rows[name] = lines
            if children := self._children.get(name):
                last = max(reversed(children), key=sizes.__getitem__)
                stack.append((last, below if sizes[last] > 1 else below + "└─", below))
                branch = below + "├─", below + "│ "
                stack += [(child, *branch) for child in reversed(children) if child != last]
        return rows
