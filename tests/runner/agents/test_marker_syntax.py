"""EVOLVE-BLOCK markers in any comment syntax, and mentions of them that are none."""

import random

import pytest

from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.agents import markers, mutate_program

START, END = "EVOLVE-BLOCK-START", "EVOLVE-BLOCK-END"
COMMENTS = [
    *(f"{opener} @" for opener in ("#", "//", "--", "%", ";;", "!", "'", '"', "⍝", "\\", "..")),
    *(f"{opener} @" for opener in ("REM", "rem", "dnl", "C    ", "c", "*", "NB.", "BTW", "::")),
    *("(* @ *)", "{- @ -}", "<!-- @ -->", "{# @ #}", "/* @ */", "{ @ }", "( @ )", "#= @ =#"),
    *("--[[ @ ]]", "<%-- @ --%>", "{/* @ */}", "(*@*)", "#@", "@", '"@"', '""" @ """', "\t# @"),
    *("# === @ ===", "# @: the solver", "// @ (don't move)", "' @ (don't move)", "# solver @"),
    *("/*\n * @\n */", "(*\n@\n*)", "000100* @"),
]
AFTER_CODE = [
    "# @",
    "#@",
    "// @",
    "-- @",
    "(* @ *)",
    "' @",
    '" @',
    ": REM @",
    "dnl @",
    "⍝ @",
    "! @",
]
MENTIONS = [
    f'"""Change only what is between {START} and {END}."""',
    f'"""Change what is between # {START}\nand # {END}, please.\n"""',
    f'"""Change what is between\n{START} and\n{END} markers.\n"""',
    f'"""For example:\n\n    # {START}\n    x = 1\n    # {END}\n"""',
    f"def f():\n    r'''Look for\n    # {START}\n    '''",
    f"/*\n * For example:\n * {START}\n * x = 1\n * {END}\n */",
    f"(* For example:\n   {START}\n   let x = 1\n   {END}\n*)",
    f"# The code after {START} may change\ny = 1\n# up to {END}",
    f"# Edit below # {START}\ny = 1\n# Edit above # {END}",
    f"# {START} opens the block,\n# and what follows may change.\n# {END} closes it.",
    f"# Use\n#   # {START}\n#   x = 1\n#   # {END}",
    f"# {START} and {END} mark the block",
    f"# {END} markers are kept.",
    f'# "{START}" opens it\ny = 1\n# `{END}` closes it',
    f'a = "# {START}"\ny = 1\nb = "# {END}"',
    f"print(f'// {START}')\ny = 1\nprint(f'// {END}')",
    f'names = [\n    "{START}",\n    "other",\n    "{END}",\n]',
    f'HELP = """Edit between # {START} and\nthe line\n# {END} only."""',
]


def marked(start, end=None):
    first, last = start.replace("@", START), (end or start).replace("@", END)
    return f"fixed = 1\n{first}\nfree = 2\n{last}\ntail = 3\n"


def assert_binds(source, name="solution.py"):
    markers.check_frame(source, source.replace("free = 2", "free = 9\nmore = 9"), name)
    for line in "fixed = 1", "tail = 3":
        with pytest.raises(markers.MarkerError, match="outside"):
            markers.check_frame(source, source.replace(line, "other = 9"), name)


@pytest.mark.parametrize("name", ["solution.py", "solution.txt"])
@pytest.mark.parametrize("comment", COMMENTS)
def test_any_comment_syntax(comment, name):
    assert_binds(marked(comment), name)


@pytest.mark.parametrize("comment", AFTER_CODE)
def test_a_marker_after_code_whose_line_is_fixed(comment):
    source = marked(f"f('a', \"b\") {comment}", f"g(x') {comment}")
    assert_binds(source, "solution.txt")
    with pytest.raises(markers.MarkerError, match="outside"):
        markers.check_frame(source, source.replace("g(", "h("), "solution.txt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_however_the_file_was_saved(encoding, line_end):
    source = f"⍝ {START}\nfree = 2\n⍝ {END}\n".replace("\n", line_end)
    assert markers.blocks(decode(source.encode(encoding)), "solution.apl") == [range(2, 3)]


@pytest.mark.parametrize("mention", MENTIONS)
def test_a_mention_is_no_marker_wherever_it_stands(mention):
    assert markers.blocks(f"{mention}\nx = 1\n", "solution.py") == []
    source = marked("# @")
    assert_binds(f"{mention}\n{source}")
    assert_binds(f"{source}{mention}\n")
    markers.check_frame(source, source.replace("free = 2", mention), "solution.py")


def test_a_block_may_lie_in_a_string_that_the_program_uses():
    assert_binds(f'KERNEL = r"""\n{marked("// @")}"""\n')
    assert_binds(f'run(\n    """\n{marked("# @")}"""\n)\n')


@pytest.mark.parametrize(
    ("name", "above", "below"),
    [
        ("a.sh", "ls dir/*", "ls */"),
        ("a.c", "(*p)++;", "q = (char *) p;"),
        ("a.vb", "''' <summary/>", "''' <summary/>"),
        ("a.py", "a = '\"\"\"'  # '''", 'b = \'"""\''),
    ],
)
def test_what_only_looks_like_a_long_comment_hides_no_marker(name, above, below):
    assert_binds(f"{above}\n{marked('# @')}{below}\n", name)


@pytest.mark.parametrize("comment", ["(* @ *)", "REM @", "' @"])
def test_a_marker_without_a_partner(comment):
    with pytest.raises(markers.MarkerError, match="START on line 2 has no partner"):
        markers.blocks(marked(comment, "nothing"), "solution.py")


def test_a_stray_marker_in_an_unmarked_file_binds_no_child():
    markers.check_frame(f"# {START}\nx = 1\n", "x = 2\n", "solution.py")


def test_mutate_leaves_an_operator_on_a_markers_line_alone():
    source = f"x = (a +  # {START}\n  b - c\n)  # {END}\n"
    blocks = markers.blocks(source, "solution.py")
    editable = mutate_program.EditableSource(source.encode(), blocks, is_python=True)
    for seed in range(20):
        markers.check_frame(source, editable.mutate(random.Random(seed))[0].decode(), "solution.py")


@pytest.mark.parametrize("filler", ['"\\', "/* \n", "-", "' ", '"""\n', f"# a {START}\n", "\n "])
def test_a_large_file_takes_no_time_to_speak_of(filler):
    markers.blocks(f"{filler * 100_000} x {START} x", "solution.py")
