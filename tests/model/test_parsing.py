"""Durations, result files and capped logs."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hillclimb_client.protocol.durations import format_duration, parse_duration
from hillclimb_client.views.text import table
from hillclimbd.runner.problems.result import NoScore, parse_result
from hillclimbd.runner.sandbox.output import CappedLog, Redactor


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("1.5m", 90), ("1h30m", 5400), ("1H 30M", 5400), ("2d", 172800)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5s", "30m1h", "10ms", "nan", "1e999", "1h30"])
def test_bad_durations(text):
    with pytest.raises(ValueError, match="like 90s"):
        parse_duration(text)


@given(st.integers(0, 3599))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize(
    "raw",
    [
        b"0.5",
        b" .5\r\n",
        b"5e-1",
        b'{"score": 0.5}',
        b'{"score": "0.5", "error": " "}',
        b'{"score": 0.5, "error": null}',
        b'{"score": 0.5, "error": false}',
        b'{"score": 0.5, "error": [0.1, 0.2]}',
        "0.5".encode("utf-16-le"),
        b'\xef\xbb\xbf{"score": 0.5}',
        "0.5".encode("utf-16"),
    ],
)
def test_scores(raw):
    assert parse_result(raw).score == 0.5


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        *(
            (raw, "not_finite")
            for raw in (b"NaN", b"-inf", b"1e999", b'{"score": Infinity}', b"9" * 5000)
        ),
        *(
            (raw, "no_score")
            for raw in (b"", b"true", b"[1]", b'{"score": "a"}', b'{"score": null}')
        ),
        *((raw, "no_score") for raw in (b"0,5", b"1\n2", b'{"score": 1', b"[" * 100_000)),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_no_score(raw, cause):
    with pytest.raises(NoScore, match="score") as failure:
        parse_result(raw)
    assert failure.value.cause == cause


@pytest.mark.parametrize("key", [b"error", b"report", b"score"])
def test_no_depth_of_nesting_breaks_the_reader(key):
    for depth in range(50, 1100, 10):
        nested = b"[" * depth + b"]" * depth
        try:
            parse_result(b'{"score": 1, "split": "validation", "%b": %b}' % (key, nested))
        except NoScore:
            assert depth > 100 or key == b"score"


def test_a_verifier_can_say_why_it_gives_no_score():
    with pytest.raises(NoScore, match="circles overlap") as failure:
        parse_result(b'{"score": null, "error": "circles overlap"}')
    assert failure.value.cause == "rejected"


@pytest.mark.parametrize("error", [b'"it crashed"', b"true", b'["a"]', b'{"message": "a"}'])
def test_an_error_beside_a_score_is_a_failure(error):
    with pytest.raises(NoScore) as failure:
        parse_result(b'{"score": 0, "error": %b}' % error)
    assert failure.value.cause == "rejected"


@pytest.mark.parametrize("error", [b"1", b'"1.0"'])
def test_a_numeric_error_is_a_metric(error):
    assert parse_result(b'{"score": 0, "error": %b}' % error).metrics == {"error": 1}


def test_a_result_keeps_finite_metrics_and_only_a_validation_report():
    fields = b'"score": 1, "n": 2, "bad": NaN, "ok": true, "instances": {"a": 3}, "report": "text"'
    result = parse_result(b'{%b, "split": "validation"}' % fields)
    assert (result.metrics, result.instances, result.report) == ({"n": 2}, {"a": 3}, "text")
    assert parse_result(b"{%b}" % fields).report == ""


@given(st.binary() | st.text('{}[]":,score0123.e-\\ud8').map(str.encode))
def test_any_bytes_give_a_finite_score_or_a_cause(raw):
    try:
        assert math.isfinite(parse_result(raw).score)
    except NoScore as failure:
        str(failure).encode()


@given(st.lists(st.sampled_from([b"sk-se", b"cret1", b"s", b"k-secret1", b"\n"])))
def test_a_secret_is_redacted_however_it_is_split(chunks):
    redactor = Redactor(["sk-secret1"])
    output = b"".join(map(redactor.feed, chunks)) + redactor.flush()
    assert output == b"".join(chunks).replace(b"sk-secret1", b"[redacted]")


@pytest.mark.parametrize("lines", [0, 10, 300, 380, 5000])
def test_a_log_is_whole_or_capped_with_both_ends(tmp_path, lines):
    text = [b"line %04d\n" % number for number in range(lines)]
    log = CappedLog(str(tmp_path / "log"), 4096, [])
    for line in text:
        log.write(line)
    assert b"".join(text).decode().endswith(log.close())
    kept = (tmp_path / "log").read_bytes()
    if lines < 400:
        assert kept == b"".join(text)
    else:
        assert len(kept) <= 4096
        assert kept.startswith(text[0])
        assert b"left out" in kept
        assert kept.endswith(text[-1])


def test_a_narrow_table_loses_its_last_columns():
    rows = [("run", "", "state", "best", "evaluations", "cost")]
    assert table(rows, room=30) == ["run  state  best  evaluations"]
    assert table(rows, room=5) == ["run  state  best"]
