"""What `watch` makes of a run's events and of long text, without a daemon."""

import math

import anyio
import pytest
from harness import PATIENCE_S
from hypothesis import given
from hypothesis import strategies as st
from textual.app import App

from hillclimb_client.live.candidate import transcript
from hillclimb_client.live.chart import plot
from hillclimb_client.live.pager import Pager
from hillclimb_client.live.run_state import RunFold
from hillclimb_client.live.tree import TreeLayout
from hillclimb_client.live.widgets import Rows, plain
from hillclimbd.model.events import EVENT

MEASURED = {
    "score": 1.0,
    "seed": 0,
    "cpus": 1,
    "cores": [0],
    "host": "here",
    "started_at": 0,
    "ended_at": 2,
    "queued_s": 0,
    "wall_s": 2.0,
    "cpu_s": 2.0,
    "cpu_demand": 1.0,
    "peak_memory_bytes": 0,
}


class Story:
    """Tells a fold of events that have been through the daemon's own types."""

    def __init__(self, higher_is_better=True):
        status = {"state": "running", "elapsed_s": 5.0, "higher_is_better": higher_is_better}
        self.fold = RunFold(status, now=100.0)

    def tell(self, event, name="s1/c000", **keys):
        search, candidate = name.split("/")
        seq = self.fold.seq + 1
        stated = {"event": event, "search": search, "candidate": candidate, "seq": seq}
        checked = EVENT.validate_python(stated | {"elapsed_s": seq} | keys)
        self.fold.apply({"events": [checked.model_dump()]}, now=100.0)
        return self.fold.searches[search].candidates[candidate]

    def open(self, name="s1/c000"):
        return self.tell("opened", name, operator="draft")

    def judge(self, name="s1/c000", status="passing", **keys):
        return self.tell("candidate", name, operator="draft", parent=None, status=status, **keys)

    def measure(self, *flags, **keys):
        return self.tell("replicate", **MEASURED | {"flags": list(flags)} | keys)


def tree_of(parents):
    tree = TreeLayout()
    for number, parent in enumerate(parents):
        tree.add(str(number), None if parent is None else str(parent))
    return tree


def test_a_candidate_is_pending_until_its_verdict_and_the_last_one_stands():
    story = Story()
    candidate = story.open()
    call = {"agent": "command", "started_at": 0, "ended_at": 1, "queued_s": 0}
    story.tell("attempt", operator="draft", parent=None, notes="Anneal.\nAt length.", **call)
    assert (candidate.status, candidate.score, candidate.remark) == ("pending", None, "Anneal.")

    story.judge(status="abandoned", reason="the budget ran out first", cut_short=True)
    assert (candidate.status, candidate.remark) == ("abandoned", "the budget ran out first")

    story.judge(score=2.0)
    assert (candidate.status, candidate.score, candidate.remark) == ("passing", 2.0, "Anneal.")


def test_marks_come_from_the_replicates_that_make_the_score():
    story = Story()
    candidate = story.open()
    story.measure("disturbed", discarded=True)
    story.measure("disturbed", split="try")
    assert candidate.marks == ""

    story.measure("oversubscribed", cpu_demand=6.9)
    story.measure("oversubscribed", "disturbed", cpu_demand=3.0, seed=1)
    story.judge(score=1.0)
    assert candidate.marks == "cpu 6.9/1 disturbed"

    story.tell("tune", trial=1, params={"workers": 1})
    story.measure(trial=1)
    story.judge(score=2.0, trial=1)
    assert (candidate.marks, candidate.trials) == ("", 2)


@pytest.mark.parametrize(("higher_is_better", "sign"), [(True, 1), (False, -1)])
def test_the_run_climbs_only_when_a_search_beats_all_the_others(higher_is_better, sign):
    story = Story(higher_is_better)
    for name, score, leads in [
        ("s1/c000", 1, True),
        ("s1/c001", 5, True),
        ("s2/c000", 2, True),
        ("s2/c001", 0, False),
        ("s2/c002", 7, True),
    ]:
        story.open(name)
        story.judge(name, score=sign * score, leads=leads)

    assert story.fold.climb == [(2, sign * 1), (4, sign * 5), (10, sign * 7)]
    assert story.fold.searches["s2"].climb == [(6, sign * 2), (10, sign * 7)]


def test_events_of_unknown_kinds_are_passed_over():
    fold = Story().fold
    news = {"seq": 7, "event": "omen", "search": "s1", "candidate": "c999"}
    fold.apply({"events": [news]}, now=100.0)
    assert (fold.seq, fold.searches["s1"].candidates) == (7, {})


def test_the_clock_goes_on_between_statuses_only_while_the_run_is_running():
    fold = Story().fold
    assert fold.status_at(103.0)["elapsed_s"] == 8.0
    fold.apply({"status": fold.status | {"state": "paused", "elapsed_s": 9.0}}, now=104.0)
    assert fold.status_at(200.0)["elapsed_s"] == 9.0


def test_the_largest_branch_stays_in_its_parents_column():
    tree = tree_of([None, 0, 0, 1, 2, 3, 3, None])
    assert [lines + name for name, lines in tree.rows().items()] == [
        "0",
        "├─2",
        "│ └─4",
        "1",
        "3",
        "├─5",
        "└─6",
        "7",
    ]
    tree.add("8", "7")
    assert tree.rows()["8"] == "└─"


def test_a_chain_of_ten_thousand_is_one_column():
    rows = tree_of([None, *range(9_999)]).rows()
    assert list(rows) == [str(number) for number in range(10_000)]
    assert set(rows.values()) == {"", "└─"}


@given(st.lists(st.floats(0, 1, exclude_max=True), max_size=300))
def test_any_tree_is_narrow_and_has_parents_above_children(choices):
    parents = [None, *(int(choice * number) for number, choice in enumerate(choices, 1))]
    rows = tree_of(parents).rows()
    place = {int(name): row for row, name in enumerate(rows)}

    assert sorted(place) == list(range(len(parents)))
    assert all(place[parents[child]] < place[child] for child in range(1, len(parents)))
    assert max(map(len, rows.values())) <= 2 * (math.log2(len(parents)) + 1)


@pytest.mark.parametrize(
    ("climb", "rows"),
    [
        ([(2.5, 0.0), (4.5, 8.0), (6.5, 15.0)], ["    ▁▁██", "  ▁▁████"]),
        ([(0.0, 1.7e308), (4.5, -1.7e308)], ["████    ", "████▁▁▁▁"]),
        ([(4.5, 3.0)], ["        ", "    ▁▁▁▁"]),
    ],
)
def test_the_chart_fills_its_height_and_is_empty_before_the_first_score(climb, rows):
    assert plot(climb, elapsed_s=8.0, width=8, height=2) == rows


def test_a_transcript_joins_pieces_and_keeps_only_its_end():
    pieces = [("a.log", "one "), ("a.log", "two\n"), ("b.log", "3\n"), ("b.log", "x" * 10**6 + "!")]
    *_, short, long = transcript({"name": name, "text": text} for name, text in pieces)

    assert short == "==> a.log <==\none two\n\n==> b.log <==\n3\n"
    assert long.startswith("==> `hillclimb logs` shows the start <==\n")
    assert long.endswith("x!")
    assert len(long) < 10**5


async def test_of_ten_thousand_rows_only_those_in_view_are_made():
    made, rows = set(), Rows()

    def row(key):
        made.add(key)
        return plain(key)

    async with App().run_test(size=(80, 24)) as pilot:
        await pilot.app.mount(rows)
        rows.show("HEADER", [str(number) for number in range(10_000)], row)
        rows.focus()
        await pilot.press("end")
        with anyio.fail_after(PATIENCE_S):
            while "9999" not in made:  # The next frame draws it.
                await pilot.pause()

    assert len(made) <= 2 * 24


async def test_a_tail_wraps_and_holds_still_for_a_reader_who_has_scrolled_up():
    pager = Pager("tail", lambda line: "", tail=True)

    def in_view():
        return [pager.render_line(y).text.rstrip() for y in range(2)]

    async with App().run_test(size=(12, 2)) as pilot:
        pager.styles.scrollbar_size_vertical = 1
        await pilot.app.mount(pager)
        await pilot.pause()
        pager.show("one\ntwo\n日本語 is wide\n")
        assert in_view() == ["日本語 is", "wide"]

        pager.scroll_home(animate=False, immediate=True, force=True)
        pager.show("three\nfour\nfive\n")
        assert in_view() == ["one", "two"]

        pager.scroll_end(animate=False, immediate=True, force=True)
        pager.show("three\nfour\nfive\n")
        assert in_view() == ["four", "five"]
