"""`hillclimb report`, from real runs, and in a real browser."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from browser import CHROMIUM, Browser, Visit
from harness import (
    COUNTING_AGENT,
    ECHO_VERIFIER,
    assert_names,
    most_at_once,
    own_daemon,
    shared_daemon,
)
from scripted_model import Say

pytestmark = shared_daemon

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

HOSTILE = "</title></pre>\"'><img src=x.png id=in><script>console.log(1)</script>[b]\x1b[2J"
SHOWN = HOSTILE.replace("\x1b", r"\x1b")
PLOT = "def plot(folder, ax):\n    ax.set_axis_off()\n"
# The seed moves a score by up to 0.9, and the holdout is worse by 100.
NOISY = """
[ "$HILLCLIMB_SPLIT" = holdout ] && worse=100
whole=$(($(head -1 solution.py) + ${worse:-0}))
echo "$whole.${HILLCLIMB_REPLICATE_SEED:-0}" > "$HILLCLIMB_RESULT"
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


class Page:
    """A report is also well-formed XML, so most tests need no browser."""

    def __init__(self, path):
        self.path = Path(path)
        self.root = ElementTree.fromstring(self.path.read_text().removeprefix("<!doctype html>"))

    def section(self, name):
        return self.root.find(f".//section[@id='{name}']")

    def verdict(self):
        """It stands first, below the title."""
        return text_of(self.root.find(".//header/p"))

    def figures(self):
        return {each[0].text: each[1].text for each in self.root.find(".//dl[@class='figures']")}


def report(lab, *runs):
    return Page(lab.json("report", *runs)["path"])


def text_of(element):
    return "".join(element.itertext())


def texts(element, path):
    return [text_of(each) for each in element.findall(f".//{path}")]


def rows(element):
    return [[text_of(cell) for cell in row] for row in element.findall(".//tr")]


def dots(figure, kind):
    """Return each dot's place, across in percent and down in pixels."""
    found = figure.findall(f".//circle[@class='{kind}']")
    return [(float(each.get("cx").rstrip("%")), float(each.get("cy"))) for each in found]


@needs_chromium
def test_the_browser_notices_console_errors_and_requests(browser, tmp_path):
    (page := tmp_path / "bad.html").write_text(
        "<body style='background: url(absent.png)'><script>console.error('said'); thrown</script>"
        "<meta http-equiv=Content-Security-Policy content=\"frame-src 'none'\"><img src=http://a.test>"
    )
    visit = browser.visit(page)

    assert sorted(visit.requests) == [(tmp_path / "absent.png").as_uri(), "http://a.test/"]
    for complaint in "said", "thrown is not defined", "Content Security Policy":
        assert any(complaint in line for line in visit.console)


@needs_chromium
def test_in_a_browser_it_is_silent_fits_the_screen_and_shows_hostile_text_as_text(lab, browser):
    (lab.shared / "hostile").write_text(HOSTILE)
    hostile = f'cat "{lab.shared}/hostile"'
    verifier = f'[ "$(head -1 solution.py)" != 2 ] || {{ {hostile}; exit 1; }}; {NOISY}'
    folder = lab.problem(
        verifier,
        metric=HOSTILE,
        chart_baselines={"<img src=x.png>": 5},
    )
    (folder / "description.md").write_text(HOSTILE)
    agent = f"{COUNTING_AGENT}; {hostile} >> solution.py; {hostile} > notes.md # {HOSTILE}"
    run = lab.search(agent, 3)["run_id"]
    one = report(lab).path
    (lab.problem(name="drawn") / "plot.py").write_text(PLOT)
    two = report(lab, run, lab.search(evaluations=1, problem="drawn")["run_id"]).path

    assert "\x1b" not in one.read_text() + two.read_text()
    papers = set()
    for path, width, scheme in (two, 1400, "dark"), (two, 360, "light"), (one, 360, "dark"):
        assert browser.visit(path, width, scheme) == Visit(console=[], requests=[])
        assert browser.each("script, #in") == []
        assert browser.each("img", "it.naturalWidth > 100") == ([True] if path == two else [])
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
        papers.update(browser.each("body", "getComputedStyle(it).backgroundColor"))
    assert len(papers) == 2
    for place in "figcaption", "ins", "#lineage .prose", "#repeat .prose":
        assert any(SHOWN in text for text in browser.each(place)), place
    assert min(browser.each("circle", "it.getBoundingClientRect().width")) > 4

    # Were markup ever to slip in, the page's policy would keep it from acting.
    slipped = "<script>document.title = 'ran'</script><img src=http://a.test><main>"
    one.write_text(one.read_text().replace("<main>", slipped))
    complaints = browser.visit(one).console
    assert browser.evaluate("document.title") == run
    assert sum("Content Security Policy" in line for line in complaints) == 2


def test_the_climb_against_time_evaluations_and_dollars(lab, model):
    lab.problem(chart_baselines={"best known": 4})
    programs = {1: "1", 2: "None", 3: "3", 4: "2"}
    model.script = lambda request: Say(f"Why.\n```python\n{programs[request.number]}\n```")
    lab.environment["OPENAI_API_KEY"] = "sk-made-up"
    settings = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1"}
    settings |= {"price": "{input: 1000, output: 0}", "concurrency.parallel_agents": 1}
    run = lab.search(None, 4, settings)["run_id"]
    page = report(lab)

    assert page.path == lab.project / f"{run}.html"
    assert "sk-made-up" not in page.path.read_text()
    figures = {"Best": "3", "Baseline": "0", "Candidates": "5", "Evaluations": "4", "Cost": "$0.40"}
    assert figures.items() <= page.figures().items()
    time, evaluations, dollars = page.section("climb").findall(".//figure")
    top = float(time.find(".//line[@class='reference']").get("y1"))
    bottom = dots(time, "scored")[0][1]
    heights = [
        pytest.approx(bottom + (top - bottom) * score / 4, abs=0.2) for score in (0, 1, 3, 2)
    ]
    assert [y for _, y in dots(time, "scored")] == heights
    assert dots(time, "scored") == sorted(dots(time, "scored"))
    for figure in evaluations, dollars:
        assert dots(figure, "scored") == list(zip((0, 25, 75, 100), heights, strict=True))
        assert dots(figure, "result") == [(75, heights[2])]
        assert [x for x, _ in dots(figure, "failed")] == [50]
        assert "best known 4" in texts(figure, "text")
    assert page.section("picture") is None


def test_searches_spread_holdout_and_timeline_when_lower_is_better(lab):
    lab.problem(NOISY, "9\n", replicates=2, higher_is_better=False, holdout=True)
    settings = {"concurrency.parallel_searches": 2, "concurrency.parallel_agents": 2}
    status = lab.search(evaluations=2, settings=settings)
    best = status["best"]
    page, name = report(lab), f"{best['search']}/c001"

    assert texts(page.section("climb"), "li")[:2] == ["s1", "s2"]
    assert len(page.section("climb").findall(".//figure")) == 2
    assert float(texts(page.section("lineage"), "span[@class='better']")[0]) == pytest.approx(
        -8, 0.05
    )
    assert re.match(r"Verdict: gain: \d\.\d× better", page.verdict())
    spread = page.section("spread")
    numbers = {row[0]: row[1:5] for row in rows(spread)}
    own = next(each for each in status["searches"] if each["search"] == best["search"])
    result, baseline = (
        f"{e['score']:.6g} (SD {e['spread']:.2g})" for e in own["confirmation"]["finalists"]
    )
    assert numbers[f"{name}result"] == ["1.05", "0.1", result, "101"]
    assert numbers[f"{best['search']}/c000baseline"] == ["9.05", "0.1", baseline, "109"]
    fresh = 2 * own["confirmation"]["seeds"]
    assert [len(dots(spread, kind)) for kind in ("replicate", "fresh", "holdout")] == [12, fresh, 6]

    timeline, replicates = page.section("timeline"), lab.events("replicate")
    again = sum(each["split"] == "confirm" for each in replicates)
    counts = {
        "Agent calls": "4",
        "Replicates": "12",
        "Holdout": "6",
        "Measuring again": str(again),
    }
    assert counts.items() <= {row[0]: row[1] for row in rows(timeline)}.items()
    assert len(timeline.findall(".//rect[@class='confirm']")) == again
    lanes = {f"CPU {each['cores'][0]}" for each in replicates}
    lanes |= {f"slot {n + 1}" for n in range(most_at_once(lab.events("attempt")))}
    assert lanes == {text for text in texts(timeline, "text[@class='down']") if "queue" not in text}


def test_a_long_lineage_is_thinned(lab):
    lab.problem()
    lab.search(evaluations=32, settings={"greedy.drafts": 0, "greedy.ensemble": False})
    lineage = report(lab).section("lineage")

    assert texts(lineage, "b") == [f"s1/c{number:03d}" for number in (0, *range(4, 33))]
    assert "also holds the changes of 3 ancestors" in text_of(lineage)
    assert texts(lineage, "del") == [f"-{number}\n" for number in (0, *range(4, 32))]
    assert texts(lineage, "ins") == [f"+{number}\n" for number in range(4, 33)]


def test_without_the_folder_of_its_run_it_says_what_is_missing(lab):
    (lab.problem() / "plot.py").write_text(PLOT)
    status = lab.search(evaluations=1)
    shutil.rmtree(status["folder"])
    done = lab.command("report", "--out", "gone.html")
    page = Page(lab.project / "gone.html")

    assert done.stdout.startswith(f"Wrote {page.path}\n")
    assert page.figures()["Best"] == "1"
    assert text_of(page.section("lineage")).count("Its files are no longer in") == 2
    (why,) = texts(page.section("picture"), "pre")
    assert status["folder"] in why
    assert done.stderr.endswith(f"the report has no picture of run {status['run_id']}: {why}\n")


def test_tune_trials_and_the_settings_that_repeat_the_run(lab):
    verifier = """grep -o '"value": [0-9]*' params.json | cut -c10- > "$HILLCLIMB_RESULT" """
    folder = lab.problem(verifier)
    space = {"x": {"type": "int", "low": 1, "high": 99, "default": 1}}
    (folder / "params.json").write_text(json.dumps(space))
    status = lab.search(evaluations=3, settings={"greedy.drafts": 0, "budget.target": 1e30})
    page, setup = report(lab), lab.client.setup(status["run_id"])

    evaluations = page.section("climb").findall(".//figure")[1]
    assert len(dots(evaluations, "tuned")) == len(lab.events("tune")) > 0
    assert max(x for x, _ in dots(evaluations, "tuned") + dots(evaluations, "scored")) == 100
    assert f"x={status['best']['params']['x']}" in text_of(page.section("lineage"))
    repeat = page.section("repeat")
    for fact in "release", "python", "kernel", "host", "cpu_model":
        assert setup["platform"][fact] in text_of(repeat)
    (lab.project / "hillclimb.yaml").write_text(text_of(repeat.find(".//pre")))
    again = lab.json(*texts(repeat, "code")[0].split()[1:])
    assert lab.client.setup(again["run_id"])["settings"] == setup["settings"]


def test_runs_side_by_side_one_in_progress_and_one_that_scored_nothing(lab):
    checkpoint = lab.checkpoint()
    lab.problem()
    lab.problem("exit 1", None, name="broken")
    done = lab.search(evaluations=2)["run_id"]
    failed = lab.submit(evaluations=1, problem="broken")
    lab.finish(failed, "failed")
    running = lab.submit(checkpoint.hold(), 5)
    checkpoint.reached()
    page = report(lab, done, failed, running, "latest")

    assert page.path.name == f"{done}-and-2-more.html"
    table = {row[0]: row[1:] for row in rows(page.root.find(".//header"))}
    assert table[""] == [done, failed, running]
    assert table["State"][2] == "Running"
    assert table["Best"] == [
        "2points, by s1/c002",
        "-nothing has been scored",
        "0points, by s1/c000",
    ]
    assert table["Candidates"] == ["33\xa0passing", "11\xa0buggy", "11\xa0passing"]
    assert table["budget.max_evaluations"] == ["2", "1", "5"]
    assert "strategy" not in table
    climb = page.section("climb")
    assert texts(climb, "h3") == ["toy", "broken"]
    assert [len(each.findall(".//path")) for each in climb.findall(".//figure")] == [2, 2, 0, 0]
    assert texts(page.section("lineage"), "h3") == [done, failed, running]


@own_daemon
def test_runs_that_have_not_begun_and_mistakes(lab):
    lab.configure(limits={"max_active_runs": 1})
    assert "NOT_FOUND" in lab.command("report", code=1).stderr
    checkpoint = lab.checkpoint()
    lab.problem(f"{checkpoint.hold()}; {ECHO_VERIFIER}")
    run = lab.submit()
    checkpoint.reached()
    page = report(lab, run, lab.submit(queue=True))

    assert ["Best", *["-nothing has been scored"] * 2] in rows(page.root)
    assert text_of(page.section("repeat")).count("has recorded no versions") == 1
    said = lab.command("report", run, "--out", "absent/report.html", code=1).stderr
    assert_names(said, "INVALID_ARGUMENT", "absent/report.html: No such file or directory", "--out")


@needs_chromium
def test_steering_is_shown_as_text_and_the_front_is_plotted(lab, browser):
    report_size = r"""echo "{\"score\": $score, \"kb\": $kb}" > "$HILLCLIMB_RESULT" """
    lab.problem(f"read score kb < solution.py; {report_size}", "1 100\n")
    agent = lab.writing("5 300\n", "4 350\n", "9 900\n", "99 1\n")
    goals = {"objectives": "kb:min", "require": "kb <= 400", "greedy.drafts": 9}
    run = lab.search(agent, 4, goals)["run_id"]
    lab.client.hint(run, HOSTILE)
    lab.client.reject(run, "c004", HOSTILE)
    page = report(lab)

    assert [row[1:] for row in rows(page.section("steering"))[1:]] == [
        ["Hint 1", SHOWN],
        ["Rejected s1/c004", SHOWN],
    ]
    chart = page.section("trade-off")
    (best_x, best_y), (small_x, small_y) = dots(chart, "member")
    [(beyond_x, beyond_y)], [limit] = (
        dots(chart, "missed"),
        chart.findall(".//line[@class='reference']"),
    )
    assert small_x < best_x < float(limit.get("x1").rstrip("%")) < beyond_x
    assert small_y > best_y > beyond_y
    assert [row[0] for row in rows(chart)[1:]] == ["s1/c001", "s1/c000"]
    assert len(dots(page.section("climb").find(".//figure"), "rejected")) == 1
    assert browser.visit(page.path) == Visit()
