"""Hand-written files, however they were saved."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.documents import parse_mapping, parse_yaml
from hillclimbd.runner.problems.file_fixes import as_its_tools_read_it

CLEAN = "metric: qualité\nevaluation:\n  noise_k: 0.0001\n  racing: true\n"


@pytest.mark.parametrize(
    "raw",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        *(CLEAN.encode(name) for name in ("utf-32", "latin-1")),
        *(
            CLEAN.replace(clean, other).encode()
            for clean, other in [
                ("\n", "\r\n"),
                ("\n", "\r"),
                ("\n", "\t\n\t\n"),
                (" ", "\xa0"),
                (": ", ":\t"),
                ("0.0001", "1e-4\t# small"),
                ("true", "yes"),
            ]
        ),
    ],
)
def test_the_same_document(raw):
    expected = {"metric": "qualité", "evaluation": {"noise_k": 0.0001, "racing": True}}
    assert parse_mapping(raw, "f") == expected


def test_only_plain_numbers_are_numbers():
    raw = b"[010, 1:30, 2026-01-01, 0x1F, 10_000, -3, 2.50, 1E3]"
    assert parse_yaml(raw, "f") == ["010", "1:30", "2026-01-01", "0x1F", 10_000, -3, 2.5, 1000]


def test_aliases_work():
    assert parse_mapping(b"a: &x {k: 1}\nb: {<<: *x, l: 2}", "f")["b"] == {"k": 1, "l": 2}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 500, "nested over 32 deep"),
        (CHAIN, "aliases nest it over 32 deep"),
        (LAUGHS, "over 20,000 values"),
        ("a: &a [*a]", "an alias stands inside what it names"),
        ("a:\n\tb: 1", "line 2: a tab"),
        ("a: !!python/name:os.system", "line 1"),
        ("a: !!int x", "not readable as YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_refused(text, cause):
    with pytest.raises(InvalidArgument, match=cause):
        parse_mapping(text.encode(), "f")


@given(st.binary() | st.text("a1:&*[]{}<!-?|>'\" \n\t.e").map(str.encode))
def test_any_bytes_give_a_mapping_or_a_refusal(raw):
    try:
        assert isinstance(parse_mapping(raw, "f"), dict)
    except InvalidArgument as refusal:
        str(refusal).encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "latin-1"])
def test_python_source_runs_however_it_was_saved(encoding):
    names = {}
    exec(as_its_tools_read_it("a.py", "x = 1\r\n\r\nword = 'é'\r\n".encode(encoding)), names)
    assert names["word"] == "é"


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("a.py", b"# coding: latin-1\nx = '\xe9'\r\n"),
        ("a.c", b"// \xe9\r\n"),
        ("a", b"\x7fELF\0\0\0"),
    ],
)
def test_what_its_tools_can_read_is_left_alone(name, raw):
    assert as_its_tools_read_it(name, raw) == raw
