"""Output formats, as a problem's `interface.py` and its verifier use them."""

import ast
import math
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy
import pandas
import pytest

from hillclimbd.runner.environment.installed_files import supplied_folder
from hillclimbd.runner.problems.supplied.hillclimb import spaces
from hillclimbd.runner.problems.supplied.hillclimb.spaces import (
    Array,
    Callable,
    Dict,
    Float,
    Int,
    InterfaceError,
    Table,
)

POINTS = Table("out.csv", {"id": Int(values=range(2), unique=True), "x": Float(0, 1)}, n_rows=2)
INTERFACE = """
from hillclimb import spaces
print("loading")
inputs = {"weights": spaces.Array("weights.npy", shape=(None, 3))}
output = spaces.Table("out.csv", {"x": spaces.Float(low=0)}, n_rows=(1, None))
if __name__ == "__main__":
    raise SystemExit(spaces.main(output))
"""


def findings(violations):
    return "\n".join(map(str, violations))


def check_csv(folder, table, text):
    (folder / table.file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return findings(table.check(folder))


def bare_python(folder, *arguments):
    """With no site-packages, as in a runtime that asks for nothing."""
    return subprocess.run(
        [sys.executable, "-S", "-B", *arguments],
        cwd=folder,
        env={"PYTHONPATH": supplied_folder()},
        capture_output=True,
        text=True,
        check=False,
    )


def test_the_source_is_that_of_an_older_python():
    for path in Path(supplied_folder()).rglob("*.py"):
        assert ast.parse(path.read_text(), feature_version=(3, 9)).body


def test_reading_parameters_loads_no_format(tmp_path):
    script = "import sys; from hillclimb import spaces; spaces.params(); print(*sys.modules)"
    loaded = set(bare_python(tmp_path, "-c", script).stdout.split())
    assert "hillclimb.spaces" in loaded
    assert not loaded & {"csv", "dataclasses", "inspect", "pathlib", "random"}


@pytest.mark.parametrize(
    "text",
    [
        "id,x\n0,0\n1,1\n",
        "id,x\n0,True\n1,False\n",
        "x,id\n.5,1\n5e-1,0",
        '\ufeff"id","x"\r\n"0", 0.5 \r\n\r\n+1,1\r\n  \r\n',
    ],
)
def test_a_table_that_fits(tmp_path, text):
    assert check_csv(tmp_path, POINTS, text) == ""


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        ("id,x\n0,0\n", "out.csv: has the wrong number of rows. Expected: exactly 2. Found: 1."),
        ("id,x\n0,0\n0,0\n", "out.csv[id]: a repeat in 1 of 2 rows, first in row 2"),
        ("id,x\n0,0\n2,0\n", "out.csv[id]: not an allowed value"),
        ("id,x\n0.0,0\n1.0,0\n", "out.csv[id]: not an integer in 2 of 2 rows"),
        ("id,x\nFalse,0\nTrue,0\n", "out.csv[id]: not an integer"),
        ("id,x\n0,0\n1,True\n", "out.csv[x]: not a number"),
        ("id,x\n0,0\n,0\n", "out.csv[id]: no value"),
        ("id,x\n0,0\n1,nan\n", "out.csv[x]: no value or NaN"),
        ("id,x\n0,0\n1\n", "out.csv[x]: no value"),
        ("id,x\n0,0\n1,inf\n", "out.csv[x]: out of bounds"),
        ("id,x\n0,0\n1,-1e-300\n", "out.csv[x]: out of bounds"),
        (f"id,x\n0,0\n1,{'9' * 400}\n", "out.csv[x]: out of bounds"),
        ("id,x\n0,0\n1,0_1\n", "out.csv[x]: not a number"),
        ("id\n0\n1\n", "out.csv[x]: is missing"),
        ("id;x\n0;0\n1;1\n", "Found: ['id;x']"),
        ("id,x,y\n0,0,0\n1,1,1\n", "has extra columns. Expected: only ['id', 'x']. Found: ['y']"),
        ("id,x,x\n0,0,0\n1,1,1\n", "has 'x' 2 times"),
        ("id,x\n0,0\n1,0,5\n", "row 2 has 3 cells"),
        ("", "it is empty"),
        ("id,x\n0,0\n1,1\n".encode("utf-16"), "it is not UTF-8"),
    ],
    ids=lambda each: repr(each[:24]),
)
def test_a_table_that_does_not(tmp_path, text, finding):
    assert finding in check_csv(tmp_path, POINTS, text)


def test_what_a_table_may_leave_open(tmp_path):
    table = Table("out.csv", {"x": Float(low=0, allow_nan=True)}, (2, None), "ignore")
    assert check_csv(tmp_path, table, "x,note\n,a\nNA,b\nNaN,c\n7,d\n") == ""
    assert "Expected: at least 2" in check_csv(tmp_path, table, "x\n1\n")


def test_a_header_alone_passes_only_where_no_rows_are_allowed_for(tmp_path):
    assert "has only a header" in check_csv(tmp_path, Table("out.csv", {"x": Int()}), "x\n")
    assert check_csv(tmp_path, Table("out.csv", {"x": Int()}, (0, 5)), "x\n") == ""


def test_findings_stay_short_however_bad_the_file(tmp_path):
    text = "x\n" + f"{'long ' * 1000}\n" * 1000
    assert len(check_csv(tmp_path, Table("out.csv", {"x": Int()}), text)) < 400


@pytest.mark.parametrize("space", [POINTS, Array("out.npy"), Callable("solve")], ids=type)
def test_a_missing_file_or_a_value_of_another_kind_is_a_violation(tmp_path, space):
    assert "No such file" in findings(space.check(tmp_path))
    assert len(space.check_value([1])) == 1


@pytest.mark.parametrize(
    ("ids", "xs", "finding"),
    [
        ([0, 1], [0.5, 1], ""),
        (pandas.array([1, 0], "UInt8"), numpy.ones(2, "float32"), ""),
        ([0, 1], [0, 1], ""),
        ([0.0, 1.0], [0, 1], "not an integer"),
        ([False, True], [0, 1], "not an integer"),
        (pandas.array([0, None], "Int64"), [0, 1], "no value"),
        ([0, 1], [0, math.nan], "no value"),
        ([0, 1], ["0", "1"], "not a number"),
        ([0, 1], [0, 2], "out of bounds"),
    ],
)
def test_a_data_frame_is_judged_by_the_same_rules(ids, xs, finding):
    found = POINTS.check_value(pandas.DataFrame({"id": ids, "x": xs}))
    assert [finding in each.message for each in found] == [True] * bool(finding)


@pytest.mark.parametrize(
    ("space", "array", "messages"),
    [
        (Array("a", shape=(None, 2), low=0, high=1), numpy.eye(2, dtype="float32"), []),
        (Array("a", "int"), numpy.arange(3, dtype="int8"), []),
        (Array("a", low=1), numpy.empty(0), []),
        (Array("a"), numpy.arange(3), ["has the wrong type"]),
        (Array("a", "float32"), numpy.ones(3), ["has the wrong type"]),
        (Array("a", low=0), numpy.array(["text"]), ["has the wrong type"]),
        (Array("a", shape=(None,)), numpy.eye(2), ["has the wrong shape"]),
        (
            Array("a", shape=(3, 2), high=0),
            numpy.eye(2),
            ["has the wrong shape", "is out of bounds"],
        ),
        (Array("a", low=0), numpy.array([1, math.nan]), ["is out of bounds"]),
    ],
)
def test_arrays_in_memory_and_on_disk(tmp_path, space, array, messages):
    with (tmp_path / "a").open("wb") as file:
        numpy.save(file, array)
    assert [each.message for each in space.check(tmp_path)] == messages
    assert space.check_value(array) == space.check(tmp_path)


def test_an_array_file_is_never_unpickled(tmp_path):
    numpy.save(tmp_path / "a.npy", numpy.array([{}]))
    assert "cannot be read" in findings(Array("a.npy", "object").check(tmp_path))


@pytest.mark.parametrize(
    ("source", "finding"),
    [
        ("def solve(items, limit=3): pass", None),
        ("def solve(limit, items): pass", "Found: solve(limit, items)"),
        ("solve = 3", "cannot be called"),
        ("", "is not defined"),
        ("\n1 / 0", "line 2: ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("def solve(", "SyntaxError"),
    ],
)
def test_callables(tmp_path, source, finding):
    (tmp_path / "solution.py").write_text(source)
    found = Callable("solve", params=["items", "limit"]).check(tmp_path)
    assert [finding in str(each) for each in found] == [True] * bool(finding)


def test_each_folder_brings_its_own_helpers(tmp_path):
    search_path = list(sys.path)
    for name, helper, violations in ("a", "solve = len", 0), ("b", "solve = 3", 1):
        (folder := tmp_path / name).mkdir()
        (folder / "solution.py").write_text("from candidate_helper import solve")
        (folder / "candidate_helper.py").write_text(helper)
        assert len(Callable("solve").check(folder)) == violations
    assert sys.path == search_path


def test_a_dict_puts_its_names_in_front(tmp_path):
    space = Dict({"points": POINTS, "more": Dict({"weights": Array("w.npy")})})
    assert [each.path for each in space.check(tmp_path)] == ["points.out.csv", "more.weights.w.npy"]
    found = space.check_value({"more": {"weights": numpy.arange(2)}})
    assert [each.path for each in found] == ["points", "more.weights.w.npy"]


@pytest.mark.parametrize(
    "space",
    [
        POINTS,
        Table("sub/a.csv", {"n": Int(unique=True), "m": Int(high=-5), "x": Float(low=7)}, 500),
        Table("a.csv", {"n": Int(low=2, values=(1, 3, 5)), "x": Float(high=math.inf)}, (None, 9)),
        Array("a.npy", shape=(None, 4), low=-2, high=-1),
        Array("a.npy", "uint8", (50,), high=0),
        Array("a.npy", "bool"),
        Dict({"points": POINTS, "counts": Array("a.npy", "int", (9,), 3, 5)}),
    ],
)
def test_a_sample_passes_and_follows_from_its_seed(tmp_path, space):
    contents = []
    for folder in tmp_path / "first", tmp_path / "second":
        space.sample(folder, seed=4)
        assert space.check(folder) == []
        contents.append([path.read_bytes() for path in sorted(folder.rglob("*.*"))])
    assert contents[0] == contents[1]


def test_what_cannot_be_sampled(tmp_path):
    with pytest.raises(NotImplementedError):
        Callable("solve").sample(tmp_path)
    for table in Table(None), Table("a.csv", {"n": Int(0, 1, unique=True)}, 3):
        with pytest.raises(InterfaceError):
            table.sample(tmp_path)


def test_a_description_states_every_rule():
    assert POINTS.describe() == textwrap.dedent("""\
        `out.csv`: a CSV file with a header. Rows: exactly 2. Columns (others are not allowed):
        - `id`: integers, 0 to 1, no two alike
        - `x`: numbers, 0 to 1""")
    assert Int(values=range(0, 999, 2)).describe().endswith("18, 20, ..., 998}")


def test_describe_needs_no_package(tmp_path):
    (tmp_path / "interface.py").write_text(INTERFACE)
    done = bare_python(tmp_path, "-m", "hillclimb.spaces", "describe", "interface.py")
    assert (done.returncode, done.stderr) == (0, "loading\n")
    assert "**weights**. `weights.npy`" in done.stdout
    assert "Shape: (any, 3)" in done.stdout
    assert "- `x`: numbers, at least 0" in done.stdout


@pytest.mark.parametrize(
    "command", [["-m", "hillclimb.spaces", "check", "interface.py"], ["interface.py"]]
)
def test_check_exits_with_1_on_a_violation(tmp_path, command):
    (tmp_path / "interface.py").write_text(INTERFACE)
    (folder := tmp_path / "candidate").mkdir()
    for text, code in ("x\n1\n", 0), ("x\n-1\n", 1):
        (folder / "out.csv").write_text(text)
        done = bare_python(tmp_path, *command, "candidate")
        assert (done.returncode, "out of bounds" in done.stdout) == (code, bool(code))


def test_check_passes_without_an_output(tmp_path):
    (tmp_path / "interface.py").write_text("from hillclimb.spaces import *\ninputs = Table('a')")
    done = bare_python(tmp_path, "-m", "hillclimb.spaces", "check", "interface.py", ".")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("output = Tabel('a')", "line 2: NameError"),
        ("output = (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("raise ValueError('two\\nlines')", "two lines"),
        ("", "should set `output` or `inputs`"),
        ("output = 'out.csv'", "`output` should be a space"),
        ("inputs = {'a': 3}", "'a' is not a space"),
        ("output = Table('a', {'x': int})", "should be Int(...) or Float(...)"),
        ("output = Table('a', extra_columns='allow')", '"forbid" or "ignore"'),
        ("output = Table('a', {'x': Int(5, 1)})", "lower bound 5 is above"),
        ("output = Array('a.npy')", "needs NumPy"),
        ("output = Space()", "NotImplementedError"),
    ],
)
def test_a_broken_interface_gives_one_line_and_exit_2(tmp_path, source, reason):
    (tmp_path / "interface.py").write_text(f"from hillclimb.spaces import *\n{source}\n")
    done = bare_python(tmp_path, "-m", "hillclimb.spaces", "check", "interface.py", ".")
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert line.startswith("interface.py: ")
    assert reason in line


def test_a_missing_interface_is_named(tmp_path):
    with pytest.raises(InterfaceError, match=r"absent\.py: No such file"):
        spaces.load_interface(tmp_path / "absent.py")
