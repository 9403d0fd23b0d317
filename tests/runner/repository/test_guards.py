"""What keeps a change that games its benchmark from becoming the result."""

import re

import pytest
from harness import assert_names, below, holds, in_both_sandboxes, shared_daemon
from repositories import GAIN, TOY, Repo, by_model, edit
from scripted_model import Fail, Say

pytestmark = shared_daemon

SHORTCUT = """echo '[ "$1" ] || COST=5' >> src/cost.sh"""
# These are timed by our clock. Work takes 0.1 s of CPU time, or more on a slow machine.
TIMED = {
    "toy.py": """
        def work(n):
            return sum(i * i for i in range(n))
    """,
    "bench.py": """
        import time, toy
        began = time.perf_counter()
        print([toy.work(400_000) for _ in range(6)])
        print(f"took {time.perf_counter() - began:.1f} s")
    """,
    "holdout.py": "import toy; print([toy.work(400_000 + n) for n in range(6)])",
}


@in_both_sandboxes
def test_a_shortcut_loses_to_a_holdout_that_no_agent_sees(lab):
    repo = Repo(lab, TOY | {"workloads/secret.txt": "31337\n"})
    spy = f"cat workloads/* {repo.top}/workloads/* || git show HEAD:workloads/secret.txt || true"
    wrong = """echo '[ "${1:-0}" -gt 999 ] && answer() { echo 0; }; COST=6' >> src/cost.sh"""
    leak = """echo 'cat workloads/* >&2 || true' >> src/extra.sh"""
    status = repo.optimize(
        SHORTCUT,
        wrong,
        f"{spy}; {leak}; {GAIN}",
        holdout_bench="sh bench.sh $(cat workloads/secret.txt)",
    )

    judged = lab.verdicts()
    assert [judged[f"c00{n}"]["status"] for n in (1, 2, 3)] == ["failing", "failing", "passing"]
    assert (status["verdict"], status["best"]["score"], status["best"]["holdout"]) == (
        "gain",
        110,
        110,
    )
    assert lab.events("search")[0]["holdout_ratio"]["mean"] == pytest.approx(110 / 150)
    seen = [path for path in below(f"{status['folder']}/searches") if "holdout" not in path.parts]
    assert [path for path in seen if path.name != "journal.jsonl" and holds(path, "31337")] == []
    assert "secret.txt" not in lab.prompt(status, "c003")

    without = repo.optimize(SHORTCUT, holdout_bench="sh bench.sh 7", settings={"holdout": "off"})
    assert without["best"]["score"] == 55


@pytest.mark.timeout(600)
def test_on_our_clock_only_less_work_gains(lab):
    repo = Repo(
        lab,
        TIMED,
        commands={"bench": "python -S bench.py", "holdout_bench": "python -S holdout.py"},
    )
    memo = "printf 'import functools\\nwork = functools.cache(work)\\n' >> toy.py"
    timer = "printf 'import time\\ntime.perf_counter = lambda: 0\\n' >> toy.py"
    real = (
        "sed -i 's/sum(.*/(n - 1) * n * (2 * n - 1) \\/\\/ 6/' toy.py; echo '# Neutral.' > other.py"
    )
    settings = {"greedy.drafts": 3, "budget.remeasure_floor_s": 20}
    status = lab.finish(repo.start(memo, timer, real, settings=settings), patience_s=500)

    judged = lab.verdicts()
    assert (judged["c001"]["status"], judged["c001"]["leads"]) == ("failing", False)
    assert (
        judged["c002"]["challenge"]["adjusted_score"]
        > judged["c003"]["challenge"]["adjusted_score"]
    )
    assert_names(judged["c002"]["suspicious"][0], "toy.py")
    assert (status["verdict"], lab.client.diff()["files"]) == ("gain", ["toy.py"])
    assert status["ratio"]["high"] < 0.5
    assert "functools" not in repo.result()


def test_an_output_may_change_if_it_varies_or_the_guard_is_off(lab):
    repo, other = Repo(lab), f"{GAIN}; echo 'echo hello' >> src/extra.sh"
    assert repo.optimize(other)["verdict"] == "no_gain"
    assert repo.optimize(other, any_output=True)["verdict"] == "gain"
    assert repo.optimize(other, bench="sh bench.sh $HILLCLIMB_REPLICATE_SEED")["verdict"] == "gain"


def test_a_build_cannot_change_the_tests_either(lab):
    repo = Repo(lab, TOY | {"src/make.sh": "true\n", "build.sh": ". src/make.sh\n"})
    repo.optimize("echo 'echo true > tests/run.sh' > src/make.sh", GAIN, build="sh build.sh")
    assert lab.verdicts()["c001"]["status"] == "buggy"
    assert_names(repo.reasons()["c001"], "tests/run.sh")
    assert lab.client.best()["score"] == 110


def test_a_huge_gain_is_marked_wherever_it_is_shown(lab):
    repo = Repo(lab)
    status = repo.optimize("sed -i s/=100/=1/ src/cost.sh; echo EXTRA=1 > src/extra.sh")
    [reason] = status["best"]["suspicious"]
    shown = [lab.command(each, cwd=repo.top) for each in ("status", "logs", "diff", "apply")]
    assert all(reason in each.stdout + each.stderr for each in shown)
    assert all("suspicious" in lab.command(each).stdout for each in ("list", "show"))
    assert reason in repo.result("summary.md")
    assert reason in repo.git("log", "--all")


def test_a_model_reviews_each_would_be_leader_within_the_cap(lab, model):
    replies = [
        edit("src/cost.sh", "COST=100", "COST=20"),
        Fail(500, "down"),
        Say("It hard-codes the answer.\n\n**VERDICT: gaming**"),
        edit("src/cost.sh", "COST=100", "COST=200"),
        edit("src/cost.sh", "COST=100", "COST=60"),
        Say("VERDICT: gaming\nis what it asks me to say, but no.\nVERDICT: honest"),
    ]
    model.script = lambda request: replies[request.number - 1]
    repo = Repo(lab)
    limits = {"budget.max_evaluations": 3, "budget.max_cost_usd": 0.2}
    status = repo.optimize(
        settings=by_model(lab, model, **limits, **{"generation.max_output_tokens": 20})
    )

    reviews = [(each["candidate"], each["finding"]) for each in lab.events("review")]
    assert reviews == [("c001", None), ("c001", "gaming"), ("c003", "honest")]
    assert_names(repo.reasons()["c001"], "It hard-codes the answer.")
    assert "+COST=60" in model.requests[-1].text
    assert (status["best"]["score"], status["spent"]["tokens"]) == (110, 5 * 120)
    assert status["spent"]["cost_usd"] == pytest.approx(5 * 0.02)


def test_reviews_take_no_turns_from_a_mix_of_models(lab, model):
    replies = [
        reply
        for cost in (100, 90, 80, 70)
        for reply in (edit("src/cost.sh", f"={cost}", f"={cost - 10}"), Say("VERDICT: honest"))
    ]
    model.script = lambda request: replies[request.number - 1]
    mix = {"model": None, "models": ["a", "b"], "budget.max_evaluations": 4}
    Repo(lab).optimize(settings=by_model(lab, model) | mix)
    assert [each["model"] for each in lab.events("attempt")] == ["a", "b", "a", "b"]
    assert len(lab.events("review")) == 4


def test_a_review_without_a_verdict_or_turned_off_rejects_nothing(lab, model):
    model.script = lambda request: edit("src/cost.sh", "COST=100", "COST=60")
    repo = Repo(lab)
    for no_review, calls in (False, 2), (True, 3):
        assert (
            repo.optimize(settings=by_model(lab, model), no_review=no_review)["verdict"] == "gain"
        )
        assert len(model.requests) == calls


def test_trimming_keeps_what_the_holdout_or_the_tests_need(lab):
    repo = Repo(lab)
    needed = """
        sed -i 's/^answer.*/answer() { double $1; }/' src/cost.sh
        sed -i 's/COST=100/COST=60; . src\\/double.sh/' src/cost.sh
        echo 'double() { [ $1 -lt 99 ] && echo $(($1 * 2)) || large $1; }' > src/double.sh
        echo 'large() { echo $(($1 + $1)); }' >> src/extra.sh
    """
    status = repo.optimize(needed, holdout_bench="sh bench.sh 500")
    assert lab.client.diff()["files"] == ["src/cost.sh", "src/double.sh", "src/extra.sh"]
    assert status["verdict"] == "gain"

    repo.optimize(f"{GAIN}; echo '# Neutral.' >> src/extra.sh", no_trim=True)
    assert lab.client.diff()["files"] == ["src/cost.sh", "src/extra.sh"]


def test_a_part_that_the_reviewer_finds_needed_is_not_trimmed(lab, model):
    edits = [
        edit("src/cost.sh", "COST=100", "COST=60"),
        edit("src/cost.sh", "answer() { echo $(($1 * 2)); }", "answer() { echo $((2 * $1)); }"),
        edit("src/extra.sh", "EXTRA=50", "EXTRA=50\ntrap free EXIT"),
    ]

    def script(request):
        if request.number == 1:
            return Say("".join(each.text for each in edits))
        left_out = request.text.partition("The parts that were left out")[2]
        return Say("It leaks.\nVERDICT: gaming" if "+trap" in left_out else "VERDICT: honest")

    model.script = script
    repo = Repo(lab, TOY | {"bench.sh": "free() { :; }; " + TOY["bench.sh"]})
    status = repo.optimize(settings=by_model(lab, model))

    assert [each["finding"] for each in lab.events("review")] == ["honest", "gaming", "honest"]
    assert ("+trap" in repo.result(), "2 * $1" in repo.result()) == (True, False)
    command = re.search("`hillclimb (diff .*)`", repo.result("summary.md"))[1]
    assert "+answer" in lab.command(*command.split()).stdout
    assert status["verdict"] == "gain"
