"""Hand-written files, however they were saved."""

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.documents import parse_mapping, parse_yaml
from hillclimbd.model.text_encoding import decode, truncate
from hillclimbd.runner.problems.normalise_files import normalise_source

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


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('a:\t"x\ty"\t# tabs', "x\ty"),
        ("a: '\tx\xa0y\t'", "\tx\xa0y\t"),
        ('a: "x\\\ty"', "x\ty"),
        ('a: ["x\ty",\t1]', ["x\ty", 1]),
        ("a: |\t\n  \tx\ty  \n  z\xa0\n", "\tx\ty  \nz\xa0\n"),
        ("a:\xa0|\n\xa0\xa0x\n\t\n\xa0\xa0y\n", "x\n\ny\n"),
        ("a:\n-\tsh\xa0x.sh\t-v", ["sh x.sh -v"]),
    ],
)
def test_tabs_and_no_break_spaces_are_kept_in_quotes_and_blocks_only(text, value):
    assert parse_mapping(text.encode(), "f") == {"a": value}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("£5")
@example("~{ab~}")
@example("\x1b[31mé\x1b[0m\n")
@example("# coding: latin-1\né")
def test_unicode_is_never_misread(text):
    for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-32":
        assert decode(text.encode(encoding)) == text


@given(st.text(st.characters(codec="cp1252", exclude_characters="\0\r"), max_size=8))
@example("é\n")
@example("“5 €”")
def test_windows_1252_is_never_misread(text):
    raw = f"a{text}".encode("cp1252")
    assume(raw.isascii() or "\ufffd" in raw.decode(errors="replace"))  # Or it is UTF-8 too.
    assert decode(raw) == f"a{text}"


@given(st.text(), st.integers(0, 20))
def test_truncating_keeps_every_character_that_fits(text, max_bytes):
    starts = (text[:end] for end in range(len(text), -1, -1))
    assert truncate(text, max_bytes) == next(s for s in starts if len(s.encode()) <= max_bytes)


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
        ("a:\n  b: 1\n  \tc: 2", "line 3: a tab"),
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
    exec(normalise_source("a.py", "x = 1\r\n\r\nword = 'é'\r\n".encode(encoding)), names)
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
    assert normalise_source(name, raw) == raw
