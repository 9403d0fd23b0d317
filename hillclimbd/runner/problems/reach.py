"""Estimating how far above its folder a problem's scripts read."""

import ast
import math
import os
import re
from pathlib import Path

from hillclimbd.runner.problems.python_source import imported_modules, last_name, parse
from hillclimbd.runner.problems.reading import each_script

_USUAL_LEVELS = 3
_REACHES_UP = re.compile(
    r"""parent\.parent|parents\[[1-9]|dirname\(\s*(os\.path\.)?dirname|os\.pardir"""
    r"""|["'/]\.\.["'/]|\s\.\./"""
)
_ASKS_FOR_THE_ROOT = re.compile(r"--show-toplevel|search_parent_directories|rootutils|pyprojroot")
_ANY_STEP_UP = re.compile(r"\.parents?\b|dirname\(")
_REPEATED_STEP_UP = re.compile(
    r"\b(\w+) *= *(\1\.parent\b|[\w.]*dirname\(\1\))|\.parents\b(?!\[\d+])"
)
_MAX_NESTING = 50


def levels_above(folder: Path, subfolder: Path = Path()) -> int:
    """Return how many parent folders the scripts at the top, and in `subfolder`, may read from."""
    top = each_script(folder, "*.py", "*.sh")
    inner = each_script(folder / subfolder, "*.py") if subfolder.parts else []
    scripts = "\n".join([*top, *inner])
    reaches = [
        *map(_reach, top),
        *(_reach(each) - len(subfolder.parts) for each in inner),
        any(map(_REACHES_UP.search, top)),
        _levels_to_package(folder, scripts),
    ]
    to_root = _levels_to_root(folder, scripts) if math.inf in reaches else 0
    levels = int(max(to_root if each == math.inf else each for each in reaches))
    return levels and min(max(levels, _USUAL_LEVELS), len(folder.parents) - 1)


def _levels_to_package(folder: Path, scripts: str) -> int:
    """As in `from examples.common import x`, where `examples` holds the problem."""
    for level, inner in enumerate([folder, *folder.parents][:-1], 1):
        imports = re.findall(rf"(?m)^\s*(?:from|import) +{re.escape(inner.name)}\.(\w+)", scripts)
        if not (folder / inner.name).exists() and any(any(inner.glob(f"{n}*")) for n in imports):
            return level
    return 0


def _levels_to_root(folder: Path, scripts: str) -> int:
    """Find the top of the repository, or else the farthest folder that the scripts name."""
    names = imported_modules(scripts) | set(re.findall(r"""["'](\.?\w[\w.-]*)""", scripts))
    farthest = 1
    for level, parent in enumerate([folder, *folder.parents][:-1]):
        if os.path.lexists(parent / ".git"):
            return level
        if parent.name in names or any(os.path.lexists(parent / n) for n in names):
            farthest = max(level, 1)
    return farthest


def _reach(script: str) -> float:
    """Return how far above its own folder it goes from `__file__`: infinitely, if it searches."""
    if _ASKS_FOR_THE_ROOT.search(script):
        return math.inf
    if "__file__" not in script or not (tree := parse(script)):
        return 0
    heights: dict[object, float] = {"__file__": 0}
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.expr)]
    lines, highest = script.splitlines(), 0.0
    for node in sorted(nodes, key=lambda each: (each.lineno, each.col_offset)):
        if _climbs_in_a_loop(node, lines):
            return math.inf
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            heights[last_name(target)] = _height(node.value, heights)
        elif isinstance(node, ast.expr):
            highest = max(highest, _height(node, heights))
    return max(highest - 1, 0)


def _height(node: ast.AST | None, heights: dict[object, float], depth: int = 0) -> float:
    """Count the steps up from the script to a path. Any other value is infinitely low."""

    def of(*inner: ast.AST) -> float:
        start = max((_height(each, heights, depth + 1) for each in inner), default=-math.inf)
        steps = (str(last_name(each)).replace("pardir", "..").split("/") for each in inner)
        return start + sum(each.count("..") for each in steps)

    match node if depth < _MAX_NESTING else None:
        case ast.Attribute(value=path, attr="parent"):
            return of(path) + 1
        case ast.Subscript(ast.Attribute(value=path, attr="parents"), ast.Constant(int() as index)):
            return of(path) + index + 1
        case ast.Name() | ast.Attribute():
            return heights.get(last_name(node), -math.inf)
        case ast.Call(func=function, args=arguments):
            owner = [function.value] if isinstance(function, ast.Attribute) else []
            return of(*owner, *arguments) + (last_name(function) == "dirname")
        case ast.BinOp(left=left, right=right):
            return of(left, right)
    return -math.inf


def _climbs_in_a_loop(node: ast.AST, lines: list[str]) -> bool:
    if not isinstance(node, ast.While | ast.For | ast.GeneratorExp | ast.ListComp):
        return False
    step = _ANY_STEP_UP if isinstance(node, ast.While) else _REPEATED_STEP_UP
    return any(map(step.search, lines[node.lineno - 1 : node.end_lineno]))
