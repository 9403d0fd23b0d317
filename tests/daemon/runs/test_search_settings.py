"""Memory, strategies, stops and concurrency, through the daemon."""

import itertools

import pytest
from harness import COUNTING_AGENT, SHELL_VERIFIER, own_daemon, shared_daemon
from scripted_model import Fail, Say

pytestmark = shared_daemon

NOTING = f'echo "idea of $HILLCLIMB_SEARCH $HILLCLIMB_CANDIDATE" > notes.md; {COUNTING_AGENT}'


def prompt(lab, status, candidate, search="s1"):
    return (lab.candidate_folder(status, candidate, search) / "prompt.md").read_text()


@own_daemon
@pytest.mark.parametrize("learning", [True, False])
def test_searches_share_lessons_and_on_a_stall_their_best_code(lab, learning):
    lab.configure(concurrency={"machine_max_agents": 1})
    lab.problem()
    agent = f'{NOTING}; [ "$HILLCLIMB_SEARCH" = s1 ] || echo "-$(cat solution.py)" > solution.py'
    agent += '; [ "$HILLCLIMB_SEARCH/$HILLCLIMB_CANDIDATE" != s1/c002 ] || echo oops > solution.py'
    settings = {"concurrency.parallel_searches": 2, "greedy.stall": 4, "greedy.ensemble": False}
    status = lab.search(f"sleep 0.2; {agent}", 5, settings | {"learning": learning})

    stalled = prompt(lab, status, "c005", "s2")
    assert "The search has stalled" in stalled
    shared = (
        "idea of s1 c001 -> scored 1, better by 1",
        "idea of s1 c002 -> failed",
        "# Another program: s1/",
    )
    assert [part in stalled for part in shared] == [learning] * 3


@own_daemon
def test_a_later_run_in_the_same_project_starts_from_the_lessons(lab):
    folder = lab.problem()
    lab.problem(name="other")
    lab.search(NOTING, evaluations=2)
    lab.client.stop_daemon()
    (elsewhere := lab.root / "elsewhere").mkdir()

    def inherits(problem, *flags, cwd=None):
        arguments = "--agent-command", COUNTING_AGENT, "--max-evaluations", 1, "--follow", *flags
        status = lab.json("run", problem, *arguments, cwd=cwd)
        return "an earlier run (draft): idea of s1 c002" in prompt(lab, status, "c001")

    assert not inherits("toy", "--no-learning")
    assert not inherits("other")
    assert not inherits(folder, cwd=elsewhere)
    assert inherits("toy")
    assert inherits("toy")


def test_greedy_ends_with_an_ensemble_that_can_call_its_members(lab):
    lab.problem()
    members = "echo $(( $(cat solution.py candidate_*.py | tr '\\n' +) 0 )) > solution.py"
    agent = f'if [ "$HILLCLIMB_OPERATOR" = ensemble ]; then {members}; else {COUNTING_AGENT}; fi'
    status = lab.search(agent, evaluations=5)
    assert (lab.verdicts()["c005"]["operator"], status["best"]["score"]) == ("ensemble", 4 + 3 + 2)


def test_evolve_works_its_islands_and_shows_inspirations_also_after_a_resume(lab):
    lab.problem()
    lab.search(NOTING, evaluations=5, settings={"strategy": "evolve"})
    status = lab.json("resume", "--set", "budget.max_evaluations=9", "--follow")
    opened = lab.events("opened")[1:]
    assert [event["island"] for event in opened] == [0, 1, 2] * 3
    assert [event["operator"] for event in opened] == ["draft"] * 3 + ["improve"] * 6
    assert prompt(lab, status, "c009").count("# Another program: s1/c00") == 2


def test_patience_and_tokens_end_a_search(lab, model):
    lab.problem()
    status = lab.search(lab.writing("5", "1", "2", "3"), settings={"budget.patience": 3})
    assert (status["spent"]["evaluations"], status["reason_code"]) == (4, "patience")
    direct = {"agent": "openai", "model": "m", "base_url": model.url, "concurrency": "sequential"}
    status = lab.search(None, settings=direct | {"budget.max_tokens": 300})
    assert (status["spent"]["tokens"], status["reason_code"]) == (360, "max_tokens")


def test_several_seeds_and_a_target_that_one_of_them_meets(lab):
    lab.problem()
    for name, text in ("a.py", "4"), ("b.py", "8"):
        (lab.project / name).write_text(text)
    flags = "--seed-from", "a.py", "--seed-from", "b.py", "--agent-command", "true", "--target", 8
    assert lab.json("run", "toy", *flags, "--follow")["best"]["candidate"] == "c002"
    assert lab.events("attempt") == []


def test_a_candidate_of_several_files_in_another_language(lab, model):
    folder = lab.problem(SHELL_VERIFIER, baseline=None, solution=["main.sh", "lib.sh"])
    (folder / "main.sh").write_text('. ./lib.sh; echo $((A + 1)) > "$HILLCLIMB_RESULT"\n')
    (folder / "lib.sh").write_text("A=1\n")
    status = lab.search("echo A=5 > lib.sh", evaluations=1)
    assert status["best"]["score"] == 6
    assert lab.json("summit")["files"] == ["lib.sh", "main.sh"]
    assert lab.json("verify", "toy", "--solution", "summit")["score"] == 6

    model.script = lambda request: Say("More.\nlib.sh\n```sh\nA=9\n```")
    direct = {"agent": "openai", "model": "m", "base_url": model.url}
    assert lab.search(None, evaluations=1, settings=direct)["best"]["score"] == 10


def test_the_named_values_and_their_warnings(lab):
    lab.problem()

    def submit(value, **options):
        return lab.command(
            "submit", "toy", "--agent-command", "sleep 600", "--concurrency", value, **options
        )

    for value, places in {
        "sequential": 1,
        "focused": 4,
        "balanced": 10,
        "broad": 20,
        "auto": 10,
    }.items():
        assert "throttle" not in submit(value).stderr
        assert lab.client.status()["searches"][0]["parallel_agents"] == places
    assert "throttle" in submit(23).stderr
    assert "limits.max_concurrency" in submit(31, code=1).stderr
    assert "sequential" in submit("wide", code=1).stderr


def test_one_is_a_strict_chain_and_status_gives_advice(lab):
    lab.problem()
    status = lab.search(
        evaluations=9, settings={"concurrency": 1, "greedy": {"drafts": 0, "ensemble": False}}
    )
    assert [event["parent"] for event in lab.events("attempt")] == [f"c00{n}" for n in range(9)]
    assert status["searches"][0]["advice"] is None

    lab.search(evaluations=9, settings={"concurrency": 4})
    assert (
        "advice: try concurrency=2: evaluations take under 10 seconds"
        in lab.command("status").stdout
    )
    assert lab.events("concurrency") == []


def test_auto_journals_each_change_with_its_reason(lab, model):
    lab.problem()
    usual = model.script
    model.script = lambda request: Fail(429) if request.number == 3 else usual(request)
    settings = {"agent": "openai", "model": "m", "base_url": model.url, "concurrency": "auto"}
    status = lab.search(None, evaluations=50, settings=settings)
    changes = lab.events("concurrency")
    assert (changes[0]["from"], changes[0]["to"]) == (10, 6)
    assert changes[0]["reason_code"] == "rate_limit"
    assert changes[-1]["reason_code"] == "fast_evaluations"
    assert all(one["to"] == other["from"] for one, other in itertools.pairwise(changes))
    assert status["searches"][0]["parallel_agents"] == changes[-1]["to"]


def test_set_changes_concurrency_and_budgets_of_a_run_in_progress(lab):
    lab.problem()
    point = lab.checkpoint()
    run = lab.submit(f"{point.hold()}; {COUNTING_AGENT}", evaluations=1)
    point.reached()
    assert "budget.*" in lab.refusal("INVALID_ARGUMENT", "set", run, "agent=mutate")
    assert "max_concurrency" in lab.command("set", "concurrency=31", code=1).stderr
    lab.command("set", run, "concurrency=3", "budget.max_evaluations=3")
    point.reached(), point.reached()
    assert [(event["from"], event["to"]) for event in lab.events("concurrency")] == [(1, 3)]

    point.release(2)
    lab.await_event(run, "candidate", status="passing", operator="draft")
    lab.command("set", "budget=0.001", "budget.grace_s=0")
    lab.finish(run, reason_code="time")
    assert "resume" in lab.command("set", "budget=1h", code=1).stderr


def test_more_time_reopens_a_run_in_its_grace(lab):
    lab.problem()
    point = lab.checkpoint()
    agent = f'[ "$HILLCLIMB_CANDIDATE" != c001 ] || {{ {point.hold()}; }}; {COUNTING_AGENT}'
    run = lab.submit(agent, evaluations=3)
    point.reached()
    lab.command("set", "budget=0.001", "budget.grace_s=1m")
    lab.command("set", "budget=1h")
    point.release()
    assert lab.finish(run)["spent"]["evaluations"] == 3
