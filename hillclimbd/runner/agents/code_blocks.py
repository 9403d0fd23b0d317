"""Finding the code blocks of a reply, and the one among them that is the program."""

import ast
import builtins
import re
import warnings
from typing import NamedTuple

from hillclimbd.runner.agents.failures import CallFailed

FENCE = re.compile(r"( *)(`{3,}|~{3,})\s*([^\s`]*)[^`]*")
_PYTHON = ("python", "python3", "py")
_NOT_CODE = ("", "text", "console", "json")
_ABOUT_USE = re.compile(r"(?i)\b(usage|example|output|to (run|use|test|call)|(run|use|call) it)\b")
_ABOUT_A_CHANGE = re.compile(r"(?i)\b(wrong|correct|fix|final|instead|better|replace|update)")
# Parsing holds the interpreter's lock, and takes 50 times the text's size in memory.
_MOST_PARSED_CHARACTERS = 100_000


class CodeBlock(NamedTuple):
    line: int
    language: str
    body: list[str]
    is_closed: bool = True

    @property
    def text(self) -> str:
        return "\n".join(self.body).strip("\n")


def find_blocks(lines: list[str]) -> list[CodeBlock]:
    blocks: list[CodeBlock] = []
    opening: re.Match[str] | None = None
    for number, line in enumerate(lines):
        fence = FENCE.fullmatch(line)
        if opening is None:
            if opening := fence:
                blocks.append(CodeBlock(number, fence[3].lower().partition(":")[0], [], False))
        elif fence and not fence[3] and fence[2].startswith(opening[2]) and fence[1] == opening[1]:
            blocks[-1], opening = blocks[-1]._replace(is_closed=True), None
        else:
            blocks[-1].body.append(line.removeprefix(opening[1]))
    return [each for each in blocks if each.is_closed or each.text.strip()]


def fitting(blocks: list[CodeBlock], name: str) -> list[CodeBlock]:
    """Return those whose language may be this file's."""
    if name.endswith(".py"):
        labelled = [each for each in blocks if each.language in _PYTHON]
    else:
        code = [each for each in blocks if each.language not in _NOT_CODE]
        longest = max(code, key=lambda each: len(each.text), default=None)
        labelled = [each for each in code if longest and each.language == longest.language]
    return labelled or [each for each in blocks if not each.language]


def choose_program(blocks: list[CodeBlock], lines: list[str], name: str) -> list[str]:
    """Both the last block and the longest may be meant, so they have to be the same one."""
    *earlier, last = blocks
    if earlier and _shows_use(last, earlier, lines, name):
        return choose_program(earlier, lines, name)
    if not last.is_closed:
        raise CallFailed("bad_edit", "its last code block is never closed")
    if any(len(each.text) > len(last.text) for each in earlier):
        raise CallFailed("bad_edit", f"several of its code blocks could be {name}; give one")
    return last.body


def _shows_use(block: CodeBlock, earlier: list[CodeBlock], lines: list[str], name: str) -> bool:
    """Whether it only shows how to run the program, or what that prints."""
    before = earlier[-1]
    prose = " ".join(lines[before.line + len(before.body) + 2 : block.line])
    is_announced = bool(_ABOUT_USE.search(prose)) and not _ABOUT_A_CHANGE.search(prose)
    if not name.endswith(".py") or len(block.text) > _MOST_PARSED_CHARACTERS:
        return is_announced
    if python_fault(block.text):
        return is_announced or block.text.lstrip().startswith((">>>", "$ ", "python ", "python3 "))
    program = "\n".join(each.text for each in earlier)
    defined = set(re.findall(r"(?m)^(?:def|class) +(\w+)", program))
    nodes = list(ast.walk(ast.parse(block.text)))
    if defined & {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}:
        return False
    used = {node.id for node in nodes if isinstance(node, ast.Name)} - vars(builtins).keys()
    module = re.escape(name.rpartition("/")[2].removesuffix(".py"))
    imports_it = re.search(rf"(?m)^(from|import) +{module}\b", block.text)
    return is_announced or bool(used & defined or imports_it)


def python_fault(source: str, needs_code: bool = True) -> str | None:
    """A long program's faults are left for the verifier to find."""
    if len(source) > _MOST_PARSED_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            compile(tree, "solution.py", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"is not valid Python: {error.msg}, on line {error.lineno}"
    except (ValueError, RecursionError, MemoryError) as error:
        return f"is not valid Python: {error}"
    return None if tree.body or not needs_code else "is empty"
