"""`hillclimb study` and its report."""

import random
import re
import signal

import pytest
from harness import COUNTING_AGENT, REPOSITORY, assert_names, shared_daemon
from scripted_model import Say
from test_report import Page, rows, texts

from hillclimb_client.study.comparison import compare

BY_COUNTING = "--agent-command", COUNTING_AGENT


def of_scores(*groups):
    usual = {"problem": "p", "source": "p", "metric": "m", "higher_is_better": False}
    usual |= {"state": "completed", "spent": {"evaluations": 1, "cost_usd": 0}}
    return compare(
        [
            usual
            | {"run_id": f"{group}-{repeat}", "best": {"score": score, "noisy": False}}
            | {"study": {"id": "s", "group": group, "repeat": repeat, "settings": {}}}
            for group, scores in enumerate(groups)
            for repeat, score in enumerate(scores)
        ]
    )


def test_its_intervals_are_those_of_student_and_welch():
    from scipy import stats

    a, b = [1, 2, 3, 4, 5], [7, 9, 8, 6, 10]
    found = of_scores(a, b)
    group, [difference] = found["groups"][0], found["differences"]
    assert (group["low"], group["high"]) == pytest.approx(
        stats.ttest_1samp(a, 0).confidence_interval()
    )
    welch = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    assert (difference["low"], difference["high"]) == pytest.approx(welch)
    assert difference["better"] == 0


@pytest.mark.parametrize("groups", [2, 4])
def test_equal_groups_seldom_differ_however_many_there_are(groups):
    chance = random.Random(groups)
    studies = (
        of_scores(*([chance.expovariate(1) for _ in range(5)] for _ in range(groups)))
        for _ in range(400)
    )
    assert sum(any(d["better"] is not None for d in s["differences"]) for s in studies) <= 20


@shared_daemon
def test_groups_take_turns_with_their_own_seeds_and_no_lessons(lab):
    lab.problem()
    lab.search(f"{COUNTING_AGENT}; echo An old idea. > notes.md", 1)
    vary = "--vary", "budget.max_evaluations=1, 3"
    found = lab.json("study", "toy", *vary, "--repeat", 3, *BY_COUNTING)
    assert [(g["settings"], g["mean"], len(g["runs"])) for g in found["groups"]] == [
        ({"budget.max_evaluations": "1"}, 1, 3),
        ({"budget.max_evaluations": "3"}, 3, 3),
    ]
    assert [each["better"] for each in found["differences"]] == [1]
    runs = lab.client.runs()[1:]
    assert [run["study"]["group"] for run in runs] == [0, 1, 1, 0, 0, 1]
    assert len({lab.client.setup(run["run_id"])["settings"]["seed"] for run in runs}) == 6
    assert not any("old idea" in lab.prompt(run, "c001") for run in runs)


@shared_daemon
def test_the_guides_strategy_is_compared_with_greedy_and_equal_set_ups_do_not_differ(lab):
    guide = (REPOSITORY / "docs/extending.md").read_text()
    lab.folder("", {"mine.py": re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]})
    lab.problem('sed -n "s/^x = //p" solution.py > "$HILLCLIMB_RESULT"', "x = 10.0\n")
    flags = "--repeat", 3, "--max-evaluations", 3
    found = lab.json("study", "toy", "--vary", "strategy=greedy,greedy,mine.py", *flags)
    assert [len(group["scores"]) for group in found["groups"]] == [3, 3, 3]
    assert found["groups"][0]["scores"] != found["groups"][1]["scores"]
    equal = found["differences"][0]
    assert (equal["a"], equal["b"], equal["better"]) == (0, 1, None)
    assert equal["low"] < 0 < equal["high"]


@shared_daemon
def test_one_cap_holds_for_the_whole_and_the_report_draws_each_group(lab, model):
    model.script = lambda request: Say(f"```python\n{request.number}\n```", 10, 100)
    lab.problem()
    server = "--agent", "openai", "--base-url", f"{model.url}/v1", "--concurrency", 1
    price = "--set", "price={input: 0, output: 1000}", "--set", "generation.max_output_tokens=100"
    flags = "toy", "--vary", "model=a,<b>", "--repeat", 2, *server, *price
    assert_names(
        lab.refusal("INVALID_ARGUMENT", "study", *flags, "--max-cost", 0.3), "model=a", "$0.075"
    )
    found = lab.json("study", *flags, "--max-cost", 1)
    assert found["cost_usd"] == pytest.approx(0.1 * len(model.requests))
    assert len(model.requests) == 8

    page = Page(lab.json("report")["path"])
    assert page.path.name == f"{found['study_id']}.html"
    assert [row[2] for row in rows(page.root)[1:]] == ["model=a", "model=<b>"]
    assert [text.split()[-1] for text in texts(page.root, "figcaption")] == [
        "evaluations",
        "dollars",
    ]
    assert len(page.root.findall(".//path[@class='best']")) == 4


def test_it_waits_for_room_and_is_picked_up_after_an_interrupt_and_a_kill(lab):
    lab.configure(limits={"max_active_runs": 1, "max_queued_runs": 1})
    point, is_open = lab.checkpoint(), lab.shared / "open"
    lab.problem()
    agent = f"[ -e {is_open} ] || {{ {point.hold()}; }}; {COUNTING_AGENT}"
    command = (
        "study",
        "toy",
        "--vary",
        "strategy=greedy,evolve",
        "--repeat",
        2,
        "--agent-command",
        agent,
    )
    command += "--max-evaluations", 1
    with lab.start(*command) as study:
        point.reached()
        study.send_signal(signal.SIGINT)
        assert study.wait() == 130
    first = lab.client.stop(lab.client.runs()[0]["run_id"])["run_id"]
    lab.kill_daemon()
    is_open.touch()

    found = lab.json(*command)
    assert [group["scores"] for group in found["groups"]] == [[1, 1], [1, 1]]
    assert (found["groups"][0]["runs"][0], len(lab.client.runs())) == (first, 4)
    assert lab.json(*command)["study_id"] != found["study_id"]


@shared_daemon
@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--vary", "strategy"], "KEY=A,B"),
        (["--vary", "strategy=greedy,evolv"], "strategy=evolv"),
        (["--vary", "model=a", "--vary", "model=b"], "--vary"),
        (["--vary", "seed=1,2"], "seed"),
        (["--vary", "learning.inherit=true,false"], "learning.inherit"),
        (["--vary", "strategy=greedy\nevolv"], "strategy=evolv"),
        (["--repeat", "0"], "--repeat"),
        (["--repeat", "100000"], "--repeat"),
    ],
)
def test_no_run_starts_unless_all_can(lab, flags, named):
    lab.problem()
    assert_names(lab.refusal("INVALID_ARGUMENT", "study", "toy", *flags), named)
    assert lab.client.runs() == []


def test_a_study_is_not_picked_up_with_another_strategy(lab):
    lab.problem()
    (strategy := lab.project / "mine.py").write_text("def choose(search): 1 / 0")
    command = "study", "toy", "--strategy", "mine.py", "--repeat", 1, *BY_COUNTING
    with lab.start(*command) as study:
        assert study.wait() != 0
    strategy.write_text("def choose(search): return {}")
    assert_names(lab.refusal("FAILED_PRECONDITION", *command), strategy, "--name")


@shared_daemon
def test_a_study_is_picked_up_with_its_flags_in_any_order_but_not_after_a_change(lab):
    folder, point = lab.problem(), lab.checkpoint()
    (settings := lab.project / "hillclimb.yaml").write_text("debug_depth: 1\n")
    flags = ("--agent-command", point.hold()), ("--max-evaluations", 1)
    command = "study", "toy", "--repeat", 1, "--detach"
    lab.command(*command, *flags[0], *flags[1])
    lab.command(*command, *flags[1], *flags[0])
    assert len(lab.client.runs()) == 1

    for file in settings, folder / "baseline.py", folder / "verifier.sh":
        before = file.read_text()
        file.write_text("debug_depth: 2\n")
        said = lab.refusal("FAILED_PRECONDITION", *command, *flags[0], *flags[1])
        assert_names(said, "debug_depth" if file == settings else file, "--name")
        file.write_text(before)
