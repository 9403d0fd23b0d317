"""Turning a model's reply into a program."""

import ast
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hillclimbd.runner.agents import markers, replies
from hillclimbd.runner.agents.failures import CallFailed

SOURCE = """\
def f(x):
    if x:
        y = 1
        return y
    y = 1
    return 0"""
MARKED = "a = 1\n# EVOLVE-BLOCK-START\nb = 2\n# EVOLVE-BLOCK-END\nprint(a, b)"


class Read(NamedTuple):
    source: str
    notes: str


def read_reply(reply, source):
    program = replies.read_reply(reply, {"solution.py": source} if source else {}, ["solution.py"])
    return Read(program.files["solution.py"], program.notes)


def edit(search, replace):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    "reply",
    [
        "Why.\n```python\nx = 2\n```\nRun it:\n```sh\npython solution.py --with-a-long-flag\n```",
        "Why.\r\n```\r\nx = 2\r\n```",
        "<think>```python\nx = 1234\n```</think>Why.\n```py\nx = 2\n```",
        "So:\n```python\nprint(903)\n```\nNo.\n</think>\nWhy.\n```python\nx = 2\n```",
        "Why.\n```python\nx = 2\n```\nFor example:\n```python\nprint('a longer block')\n```",
        "Why.\n```python\nx = 2\n```\n```python\nfrom solution import x\n```",
        "Why.\n```\nx = 2\n```\n```\npython solution.py\n```",
        "Why.\n  ```Python\n  x = 2\n  ```",
        "Why.\n```python\nx\n```\n````python title=solution.py\nx = 2\n````",
    ],
)
def test_a_whole_file(reply):
    assert read_reply(reply, SOURCE) == ("x = 2\n", "Why.")


def test_a_call_after_the_program_and_a_tag_within_it_change_nothing():
    program = 'def f():\n    """Ends at </think>."""\n'
    call = "print(f(), 'is what it gives back to you')"
    reply = f"```python\n{program}```\nThen:\n```python\n{call}\n```"
    assert read_reply(reply, None).source == program


def test_a_bare_program_and_one_that_holds_a_fence():
    assert read_reply("x = 2", None) == ("x = 2\n", "")
    program = 'def f():\n    """\n    ```\n    f()\n    ```\n    """\n'
    assert read_reply(f"```python\n{program}```", None).source == program


@pytest.mark.parametrize(
    ("edits", "old", "new"),
    [
        (edit("    return 0", "    return 2"), "return 0", "return 2"),
        (edit("    y = 1", "    y = 3"), "y = 1\n    return 0", "y = 3\n    return 0"),
        (
            edit("    y = 1\n    return y", "    if x > 1:\n        return 2\n    return 3"),
            "y = 1\n        return y",
            "if x > 1:\n            return 2\n        return 3",
        ),
        (edit("            return 0", "            return 2"), "return 0", "return 2"),
        (edit("(x):", "(x=0):"), "(x):", "(x=0):"),
        (edit("return 0", "return 5") + edit("return 5", "return 6"), "return 0", "return 6"),
    ],
    ids=["exact", "exact before shifted", "shallower", "deeper", "part of a line", "in turn"],
)
def test_edits(edits, old, new):
    assert read_reply(f"Why.\n```\n{edits}```", SOURCE) == (SOURCE.replace(old, new) + "\n", "Why.")


@pytest.mark.parametrize(
    ("reply", "failure", "cause"),
    [
        (" \n", "empty_reply", "empty"),
        ("<think>Hm, let me", "empty_reply", "empty"),
        ("I would use a heap (it is faster).", "bad_reply", "neither"),
        ("Sorry", "bad_reply", "neither"),
        ("```python\nx = 2\n", "bad_reply", "neither"),
        ("```python\nx = 903\n```\nThat is wrong.\n```python\nx = 5\n```", "bad_edit", "several"),
        ("solution.py\n```py\nx = 903\n```\nNo.\n```py\nx = 5\n```", "bad_edit", "several"),
        ("```python\nx = 1\n```\nNo.\n```python\nx = 22", "bad_edit", "never closed"),
        ("solution.py\n```py\nx = 1\n```\n" + edit("return 0", "return 2"), "bad_edit", "both"),
        ("```python\ndef f(:\n```", "bad_edit", "not valid Python"),
        ("```python\nreturn 1\n```", "bad_edit", "outside function"),
        ("```python\n# the rest is unchanged\n```", "bad_edit", "is empty"),
        (edit("return 0", "return 2") + edit("absent", "x"), "bad_edit", "edit 2.*matches nothing"),
        (edit("y = 1", "y = 2"), "bad_edit", "matches 2 places"),
        (edit("", "x = 1"), "bad_edit", "nothing under SEARCH"),
        ("<<<<<<< SEARCH\nreturn 0\n=======\nreturn 1", "bad_edit", "lacks"),
        ("<<<<<<< SEARCH\nreturn 0\n>>>>>>> REPLACE", "bad_edit", "lacks"),
    ],
)
def test_a_reply_is_refused_whole_with_its_reason(reply, failure, cause):
    with pytest.raises(CallFailed, match=cause) as refused:
        read_reply(reply, SOURCE)
    assert refused.value.failure == failure


def test_several_files_in_any_language():
    sources = {"main.c": "int a = 1;", "util.h": "int a = 1;"}
    names = [*sources, "params.json"]
    reply = f"Why.\n**util.h**\n```c\n{edit('a = 1', 'a = 2')}```\n```json params.json\n{{}}\n```"
    assert replies.read_reply(reply, sources, names).files == {
        "util.h": "int a = 2;\n",
        "params.json": "{}\n",
    }
    assert replies.read_reply("```c\nint b;\n```", sources, names).files == {"main.c": "int b;\n"}


def test_successive_insertions_keep_the_markers_single_and_on_their_own_lines():
    source = MARKED
    for name in "cd":
        source = read_reply(edit("b = 2", f"b = 2\n{name} = 3").rstrip(), source).source
        markers.check_frame(MARKED, source, "solution.py")
    assert source == MARKED.replace("b = 2", "b = 2\nd = 3\nc = 3") + "\n"


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (MARKED.replace("a = 1", "a = 9"), "'a = 1' became 'a = 9'"),
        (MARKED + "\nexit()", "outside"),
        (MARKED.replace("# EVOLVE-BLOCK-START\n", ""), "END on line 3 has no partner"),
        (MARKED.replace("b = 2", "# EVOLVE-BLOCK-START"), "START on line 3 has no partner"),
        ("a = 1\nb = 2\nprint(a, b)", "0 pairs"),
        (MARKED.replace("a = 1\n# EVOLVE-BLOCK-START", "# EVOLVE-BLOCK-START\na = 1"), "outside"),
    ],
)
def test_what_breaks_the_frame(after, cause):
    with pytest.raises(markers.MarkerError, match=cause):
        markers.check_frame(MARKED, after, "solution.py")


PIECES = ["<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE", "```", "```python", "", "\0"]


@given(st.lists(st.sampled_from(PIECES + SOURCE.split("\n"))).map("\n".join))
def test_any_reply_gives_valid_python_or_a_reason(reply):
    try:
        program = read_reply(reply, SOURCE)
    except CallFailed:
        return
    assert ast.parse(program.source).body
