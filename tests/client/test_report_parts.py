"""The parts of the HTML report that need no daemon."""

import itertools
import random
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from harness import most_at_once
from hypothesis import example, given
from hypothesis import strategies as st

from hillclimb_client.protocol.objective import Objective
from hillclimb_client.report import axes, lineage, progress, timeline
from hillclimb_client.report.history import History
from hillclimb_client.report.markup import tag
from hillclimb_client.report.sources import RunData

FINITE = st.floats(allow_nan=False, allow_infinity=False)
MARKUP = st.lists(st.sampled_from([*"<>&\"' =/\x1b\x9b\0\u202e\ud800", "p", "&lt;", "<!--"]))


def call(start, end, candidate="c001", **keys):
    times = {"started_at": start, "ended_at": end, "elapsed_s": end, "queued_s": 0.0}
    about = {"event": "attempt", "search": "s1", "candidate": candidate, "cost_usd": 0.01}
    return about | times | keys


def history_of(events):
    history = History()
    for event in events:
        history.apply(event)
    return history


def climbing(scores, references=()):
    """A run that writes one candidate a second, and scores each on one of eight cores."""
    events = []
    for number, score in enumerate(scores):
        written = call(number, number + 0.5, f"c{number:03d}", operator="draft", trial=0)
        measured = {"split": "validation", "host": "h", "cores": [number % 8], "flags": []}
        judged = {"score": score, "status": "passing", "reason": None, "discarded": False}
        events += [written | {"event": "opened"}, written]
        events += [written | measured | judged | {"event": e} for e in ("replicate", "candidate")]
    status = {"problem": "toy", "metric": "points", "higher_is_better": True, "best": None}
    status |= {"state": "completed", "elapsed_s": len(scores), "searches": [{"search": "s1"}]}
    status |= {"spent": {"evaluations": len(scores), "cost_usd": len(scores) / 100}}
    return RunData(status, {"problem": {"chart_baselines": dict(references)}}, history_of(events))


def drawn(content):
    return ElementTree.fromstring(tag("div", content).source)


def text_of(element):
    return "".join(element.itertext())


@given(MARKUP.map("".join))
def test_text_makes_no_element_no_attribute_and_no_escape(text):
    source, seen, parser = tag("p", text, [text], title=text).source, [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: seen.append((name, dict(attributes)))
    parser.handle_data = seen.append
    parser.feed(source)

    shown = text.translate({0: r"\x00", 27: r"\x1b", 0x9B: r"\x9b"})
    shown = shown.translate({0x202E: r"\u202e", 0xD800: r"\ud800"})
    assert seen == [("p", {"title": shown}), *[shown * 2] * bool(text)]


@given(st.lists(FINITE, min_size=1), st.sampled_from([1, -1]), st.lists(FINITE, max_size=2))
@example([0.0], 1, [])
@example([7.0, 7.0], -1, [7.0])
@example([1.7e308, -1.7e308], 1, [])
@example([1e16, 1e16 + 2], 1, [])
@example([5e-324, 1.0, 1e308], -1, [0.0])
def test_any_scores_get_an_axis_that_holds_the_best_and_has_distinct_labels(scores, sign, marks):
    axis = axes.score_axis(scores, Objective(sign > 0), marks)

    assert 0 < axis.place(max(scores, key=lambda score: sign * score)) < 1
    places = [axis.place(value) for value in sorted(scores + marks)]
    assert places == sorted(places)
    labels = [text for _, text in axis.labels]
    assert 2 <= len(set(labels)) == len(labels) <= 8


@pytest.mark.parametrize("sign", [1, -1])
def test_an_outlier_is_left_off_the_axis_and_a_far_reference_is_kept(sign):
    scores = [sign * score for score in (2.60, 2.61, 2.62, 2.63, 2.0, -1e12)]
    axis = axes.score_axis(scores, Objective(sign > 0), [sign * 3.0, sign * 1e6])

    assert [axis.side(sign * each) for each in (-1e12, 2.0, 3.0, 1e6)] == [-sign, 0, 0, sign]


def test_scores_that_span_decades_get_a_logarithmic_axis():
    axis = axes.score_axis([10.0**-power for power in range(7)], Objective(False))

    assert [text for _, text in axis.labels] == [f"1e{power}" for power in range(-6, 1)]
    assert axis.place(1e-3) == pytest.approx(0.5)
    assert not axes.score_axis([1e-9, 0.020, 0.021, 0.022], Objective(True)).log


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        (axes.time_axis(0), "0s 0.1s"),
        (axes.time_axis(109), "0s 30s 1m 1m30s"),
        (axes.time_axis(86400 * 3), "0s 20h 40h 60h"),
        (axes.count_axis(2), "0 1 2"),
        (axes.count_axis(10_000), "0 2,000 4,000 6,000 8,000 10,000"),
        (axes.dollar_axis(0.0016), "$0.0000 $0.0005 $0.0010 $0.0015"),
        (
            axes.score_axis([2.6358, 2.6360], Objective(True)),
            "2.63580 2.63585 2.63590 2.63595 2.63600",
        ),
        (axes.score_axis([0, 2e20], Objective(True)), "0 5e19 1e20 1.5e20 2e20"),
    ],
)
def test_ticks_are_round(axis, labels):
    assert [text for _, text in axis.labels] == labels.split()


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 15)), min_size=1))
def test_calls_take_as_many_slots_as_ran_at_once(periods):
    calls = sorted((call(at, at + length) for at, length in periods), key=lambda c: c["ended_at"])
    rows = timeline.lanes(history_of(calls).spans)

    assert len(rows) == most_at_once(calls)
    for bars in rows.values():
        assert most_at_once([call(bar.start_s, bar.end_s) for bar in bars]) == 1


def test_the_timeline_leaves_out_a_rest_and_counts_overlapping_work_once_in_a_share():
    run = climbing([])
    after_a_day = call(86400, 86402, elapsed_s=10.0, queued_s=3.0)
    run.history = history_of([call(0, 4), call(1, 4), after_a_day])

    rows = drawn(timeline.section(run)).findall(".//tbody/tr")
    assert [[text_of(cell) for cell in row] for row in rows] == [
        ["Agent calls", "3", "9s", "60%", "3s"],
        ["Set-up, tuner, queues", "", "4s", "40%", ""],
    ]
    assert timeline.lanes(run.history.spans)["slot queue"] == [timeline.Bar(5, 8, "wait")]


def test_a_candidate_that_was_cut_short_has_one_dot_and_is_one_evaluation():
    history = climbing([1.0]).history
    about = call(1, 2, operator="draft", trial=0, score=None, reason=None)
    replicate = {"split": "validation", "flags": [], "discarded": False, "score": 2.0}
    history.apply(about | {"event": "opened"})
    history.apply(about | {"event": "replicate"} | replicate)
    history.apply(about | {"event": "candidate", "status": "abandoned", "cut_short": True})
    history.apply(about | {"event": "candidate", "status": "passing", "score": 2.0})

    assert [(each.score, each.spent.evaluations) for each in history.judged] == [(1, 1), (2, 2)]


def test_reference_labels_do_not_cover_each_other_and_one_off_the_scale_says_so():
    references = {"a": 4.0, "b": 4.001, "c": 4.002, "far": 1e9}
    figure = drawn(progress.section([climbing([1.0, 2.0, 3.0], references)])).find(".//figure")

    labels = figure.findall(".//text[@class='reference']")
    assert [each.text for each in labels] == ["↑ far 1e+09", "c 4.002", "b 4.001", "a 4"]
    tops = [float(each.get("y")) for each in labels]
    assert all(below - above >= 12 for above, below in itertools.pairwise(tops))
    assert len(figure.findall(".//line[@class='reference']")) == 3


def test_ten_thousand_candidates_are_thinned_and_the_page_says_so():
    noise = random.Random(0)
    run = climbing([number**0.5 - noise.expovariate(0.1) for number in range(10_000)])
    sections = tag("div", progress.section([run]), timeline.section(run)).source

    assert len(sections) < 1_000_000
    assert sections.count("Thinned:") == 2
    best = max(run.history.judged, key=lambda trial: trial.score)
    assert sections.count(f"<title>{best.name},") == 3


@pytest.mark.parametrize(
    ("lines", "said"), [(1000, "Thinned: 1601 more lines"), (6000, "too long to compare")]
)
def test_a_long_diff_is_cut(lines, said):
    run = climbing([1.0, 2.0])
    shown = {"search": "s1", "score": 1.0, "attempts": [], "marks": [], "reason": None}
    shown |= {"trials": 1, "params": None}
    run.lineage = [
        shown | {"candidate": name, "files": [{"name": "a.py", "text": f"{name}\n" * lines}]}
        for name in ("c000", "c001")
    ]

    assert said in text_of(drawn(lineage.section(run)).findall(".//li")[1])


def test_a_trials_holdout_score_is_the_median_of_its_runs():
    written = call(0, 1, operator="draft", trial=0)
    run = {"event": "replicate", "split": "holdout", "host": "h", "cores": [0], "flags": []}
    runs = [written | run | {"score": score, "discarded": False} for score in (9, 5, None, 1)]
    [trial] = history_of([written | {"event": "opened"}, *runs]).trials.values()
    assert trial.holdout == 5
