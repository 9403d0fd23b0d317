import ast
import random
import textwrap
from pathlib import Path

import pytest

from hillclimbd.runner.agents.mutate_program import EditableSource, NothingToEdit

AWKWARD = '''\
"""A docstring with 1 + 2."""
naïve = "é + 3"; RATE = -0.5  # 4 - 5
def f(x, *, size=0x10, flag=True):
    total = (x  # a + b
             ) * 2
    total += 1 if x < 3 <= size and flag else 1_000
    return f"{total + 7:8.2f}"
'''


def mutants(raw, count=200):
    return [
        EditableSource(raw, (), is_python=True).mutate(random.Random(seed))[0]
        for seed in range(count)
    ]


def test_edits_are_seeded():
    assert mutants(AWKWARD.encode(), 20) == mutants(AWKWARD.encode(), 20)
    assert len(set(mutants(b"print(1.0)"))) > 150


def test_numbers_and_operators_change_and_nothing_else():
    texts = [mutant.decode() for mutant in mutants(AWKWARD.encode(), 500)]
    for text in texts:
        for untouched in (
            "with 1 + 2",
            '"é + 3"',
            "# 4 - 5",
            "# a + b",
            "flag=True",
            "total + 7:8.2f",
        ):
            assert untouched in text
    for edited in "-0.5", "0x10", ") *", "+=", "x <", " and ":
        assert any(edited not in text for text in texts), edited


@pytest.mark.parametrize(
    "raw",
    [
        Path(textwrap.__file__).read_bytes(),
        b"# coding: latin-1\r\nname = '\xe9'; x = 1.5\r\n",
        b"\xef\xbb\xbfx = 1e999 + 0.0\n",
        b"x = 1" + b"0" * 400,
    ],
    ids=["a real module", "latin-1 and CRLF", "a BOM", "a huge integer"],
)
def test_any_python_stays_python(raw):
    changed = [
        ast.dump(ast.parse(mutant)) != ast.dump(ast.parse(raw)) for mutant in mutants(raw, 10)
    ]
    assert sum(changed) >= 9


@pytest.mark.parametrize(
    ("raw", "cause"), [(b"def (", "not valid Python"), (b"print('a')", "no number")]
)
def test_nothing_to_edit(raw, cause):
    with pytest.raises(NothingToEdit, match=cause):
        EditableSource(raw, (), is_python=True)
