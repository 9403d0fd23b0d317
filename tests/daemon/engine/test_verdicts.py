"""A reported gain is real: repeats, challenges, the verdict, and what is passed on of them."""

import os
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from harness import (
    CPUS,
    ECHO_VERIFIER,
    SHELL_VERIFIER,
    outside_load,
    own_daemon,
    scoring,
    shared_daemon,
)

pytestmark = shared_daemon

IMPROVING = {"greedy.drafts": 0, "greedy.ensemble": False, "greedy.stall": 0}
EQUAL = 'echo "1 # $HILLCLIMB_CANDIDATE" > solution.py'


def noisy(lab, expression="value * own.gauss(1, 0.01)", baseline="1", **keys):
    return lab.problem(scoring(expression), baseline, output_artifacts=["out.txt"], **keys)


def noting(lab, *solutions):
    return f"{lab.writing(*solutions)}; cut -d '#' -f 2 solution.py > notes.md"


def output_in(result):
    return float(Path(result["path"], "out.txt").read_text())


def test_equal_candidates_on_a_noisy_verifier_are_no_gain(lab):
    noisy(lab, "1000 + own.randrange(200)")
    status = lab.finish(lab.submit(EQUAL, 30), patience_s=150)
    assert (status["verdict"], status["spent"]["evaluations"]) == ("no_gain", 30)
    assert lab.command("status").stdout.splitlines()[1].split()[:3] == ["verdict", "no", "gain:"]
    assert not any(lesson["gain"] > 0 for lesson in lab.events("lessons")[-1]["lessons"])
    # The luckiest run is kept, apart from the result.
    best, record = status["best"], status["best"]["record"]
    assert output_in(best) == best["score"] < output_in(record) == record["score"]
    assert lab.json("rm", "latest")["kept"] == [best["path"], record["path"]]
    assert os.listdir(record["path"])


@pytest.mark.parametrize("higher", [True, False])
def test_a_score_that_only_drifts_with_the_clock_is_no_gain(lab, higher):
    noisy(lab, "1e8 - 5 * time.monotonic()", replicates=3, higher_is_better=higher)
    status = lab.finish(lab.submit(EQUAL, 4), patience_s=150)
    assert status["verdict"] == "no_gain"
    assert not status["searches"][0]["confirmation"]["gain_is_real"]


def test_a_score_that_drifts_in_steps_is_found_out_although_it_repeats(lab):
    (clock := lab.shared / "clock").write_text("100")
    lab.problem(f'cat {clock} > "$HILLCLIMB_RESULT"', replicates=2)
    status = lab.search(f"echo 101 > {clock}; {EQUAL}", 1)
    assert lab.verdicts()["c001"]["leads"]
    assert (status["verdict"], status["best"]["candidate"]) == ("no_gain", "c000")
    assert [lesson["gain"] for lesson in lab.events("lessons")[-1]["lessons"]] == [0]


def test_a_small_real_gain_leads_and_a_lucky_comment_does_not(lab):
    # The machine's speed wanders, and is at its best for the comment and its worst for the gain.
    first = '{"c": 0.6, "r": 1.5}.get(text.split()[2][0], 1)'
    speed = f"(both.uniform(1, 1.8) if seed else {first})"
    times = f"value * {speed} * own.gauss(1, 0.01)"
    noisy(lab, times, "1 # base", metric="seconds", higher_is_better=False)
    agent = noting(lab, "1 # comment only", "0.96 # real gain", "0.96 # more words")
    done = lab.command(
        "run", "toy", "--agent-command", agent, "--max-evaluations", 3, "--follow",
        *(word for key, value in IMPROVING.items() for word in ("--set", f"{key}={value}")),
    )  # fmt: skip

    status, judged = lab.client.status(), lab.verdicts()
    assert [each["leads"] for each in judged.values()] == [True, False, True, False]
    assert [judged[name]["parent"] for name in ("c002", "c003")] == ["c000", "c002"]
    prompt = lab.prompt(status, "c003")
    assert "comment only -> no measurable change" in prompt
    assert "real gain -> scored" in prompt
    assert status["verdict"] == "gain"
    assert status["ratio"]["low"] < 0.96 < status["ratio"]["high"] < 1
    assert output_in(status["best"]) == status["best"]["score"]
    assert "verdict  gain: " in done.stdout
    assert "% faster (" in done.stdout
    summit = lab.json("summit")
    assert (summit["verdict"], summit["ratio"]) == ("gain", status["ratio"])
    assert lab.command("summit").stdout.startswith("Verdict: gain: ")


def test_a_pair_has_a_seed_of_its_own_one_lease_and_a_random_order(lab):
    noisy(lab, "value * own.gauss(1, 0.01)", evaluation={"confirm_replicates": 40})
    status = lab.search(lab.writing("2"), 1)
    pairs = defaultdict(list)
    for run in lab.replicates(split="confirm"):
        pairs[run["purpose"], run["seed"]].append(run)
    verdict = [runs for (purpose, _), runs in pairs.items() if purpose == "verdict"]
    assert len({seed for _, seed in pairs} - {0}) == len(pairs)
    assert len(verdict) == status["searches"][0]["confirmation"]["seeds"] >= 40
    assert all(one["cores"] == other["cores"] for one, other in verdict)
    firsts = {min(runs, key=lambda run: run["started_at"])["candidate"] for runs in verdict}
    assert firsts == {"c000", "c001"}
    assert status["spent"]["evaluations"] == 1


def test_an_exact_problem_pays_about_one_run_for_each_leader(lab):
    lab.problem(baseline="4")
    status = lab.search(lab.writing("5", "1", "7", "7.0", "2", "8", "3"), 7)
    again = Counter(each["candidate"] for each in lab.events("replicate") if each["purpose"])
    assert again == {"c000": 2, "c001": 1, "c003": 1, "c006": 1}
    assert (status["verdict"], status["ratio"]) == ("gain", {"mean": 2, "low": 2, "high": 2})
    assert status["best"]["record"] == {"score": 8, "path": status["best"]["path"]}


def test_a_run_has_no_verdict_until_it_completes(lab):
    point = lab.checkpoint()
    lab.problem()
    run = lab.submit(f"{point.hold()}; echo 1 > solution.py", 1)
    point.reached()
    assert (lab.client.status(run)["verdict"], lab.client.stop(run)["verdict"]) == (None, None)
    point.release()
    lab.client.resume(run)
    assert lab.finish(run)["verdict"] == "gain"


def test_a_lucky_output_stands_when_that_is_the_goal(lab):
    noisy(lab, "value * own.random()", "0.01", evaluation={"result": "output", "n_replicates": 2})
    status = lab.search(EQUAL, 6)
    luckiest = max(each["score"] for each in lab.events("replicate"))
    assert output_in(status["best"]) == status["best"]["score"] == luckiest
    assert (status["verdict"], lab.replicates(split="confirm")) == ("gain", [])


def test_what_there_is_no_time_to_test_is_unconfirmed(lab):
    noisy(lab, replicates=2)
    no_time = {"budget.remeasure_share": 0, "budget.remeasure_floor_s": 0, "budget.verdict_s": 0}
    status = lab.search(noting(lab, "2 # doubled"), 1, no_time)
    assert (status["verdict"], status["ratio"]) == ("unconfirmed", None)
    assert (status["best"]["candidate"], lab.replicates(split="confirm")) == ("c001", [])
    assert [each["gain"] for each in lab.events("lessons")[-1]["lessons"]] == [0]

    more = {"budget.verdict_s": "1m", "budget.max_evaluations": 2}
    lab.client.resume(settings=more | {"agent_command": "echo 0.5 > solution.py"})
    assert lab.finish(status["run_id"])["verdict"] == "gain"


def test_a_trial_whose_challenge_the_budget_cuts_off_keeps_its_score(lab):
    point = lab.checkpoint()
    held = f'[ "$HILLCLIMB_REPLICATE_SEED" != 2 ] || {{ {point.hold()}; }}'
    lab.problem(f"{held}; {scoring('value * own.gauss(1, 0.01)')}", "1", replicates=2)
    run = lab.submit(lab.writing("2"), 1, {"concurrency.parallel_replicates": 1})
    point.reached()
    lab.client.set(run, {"budget.total_s": 0.001, "budget.grace_s": 0})
    status = lab.finish(run)
    assert (status["best"]["candidate"], status["verdict"]) == ("c001", "gain")


@own_daemon
@pytest.mark.parametrize("purpose", ["challenge", "verdict"])
def test_a_crash_loses_no_pair(lab, purpose):
    point = lab.checkpoint()
    held = f'[ "$HILLCLIMB_REPLICATE_SEED" != {4 if purpose == "challenge" else 14} ]'
    once = f"{held} || ! mkdir {lab.shared}/once || {{ {point.hold()}; }}"
    lab.problem(f"{once}; {scoring('value * own.gauss(1, 0.01)')}", "1")
    run = lab.submit(lab.writing("2"), 1, {"concurrency.parallel_replicates": 1})
    point.reached()
    before = lab.replicates(split="confirm")
    lab.kill_daemon()
    assert lab.finish(run)["verdict"] == "gain"
    after = lab.replicates(split="confirm")
    assert (before[-1]["purpose"], after[: len(before)]) == (purpose, before)
    assert len({(each["candidate"], each["seed"]) for each in after}) == len(after)


@pytest.mark.parametrize("evaluation", [{"racing": True}, {"noise_k": 3}])
def test_one_odd_replicate_among_equal_ones_is_noise(lab, evaluation):
    noisy(lab, "100 + (seed == 3)", evaluation={"n_replicates": 5, **evaluation})
    assert lab.json("verify", "toy")["noise"] > 0
    status = lab.search(EQUAL, 2)
    assert status["searches"][0]["noise"] > 0
    assert (status["best"]["noisy"], status["verdict"]) == (True, "no_gain")


@pytest.mark.parametrize("replicates", [1, 3])
def test_no_file_stands_under_a_stated_baseline_that_it_did_not_beat(lab, replicates):
    verifier = scoring(f"111 if seed < {replicates} else 85")
    folder = lab.problem(verifier, None, replicates=replicates)
    with (folder / "problem.yaml").open("a") as problem:
        problem.write("baseline: 100\n")
    status = lab.search(EQUAL, 1)
    best = status["best"]
    assert (status["verdict"], best["candidate"], best["score"]) == ("no_gain", "c000", 100)
    assert not os.path.exists(best["path"])
    assert lab.command("summit", code=1).stderr.startswith("NOT_FOUND")


def test_a_trial_that_fails_on_a_fresh_seed_is_no_result(lab):
    noisy(lab, 'value * own.gauss(1, 0.01) / (not (seed and "once" in text))')
    status = lab.search(lab.writing("2", "9 # once"), 2)
    assert lab.verdicts()["c002"]["status"] == "buggy"
    assert (status["best"]["candidate"], status["verdict"]) == ("c001", "gain")


def test_a_leader_that_fails_later_gives_way(lab):
    broken = lab.shared / "broken"
    noisy(lab, f'value * own.gauss(1, 0.01) / (value != 9 or not os.path.exists("{broken}"))')
    agent = f'[ "$HILLCLIMB_CANDIDATE" != c003 ] || touch {broken}; {noting(lab, "2", "9", "0.1")}'
    status = lab.search(agent, 3)
    assert (lab.verdicts()["c002"]["status"], status["best"]["candidate"]) == ("buggy", "c001")
    assert Path(status["best"]["path"], "solution.py").read_text() == "2"
    assert status["verdict"] == "gain"
    gains = [each["source"] for each in lab.events("lessons")[-1]["lessons"] if each["score"]]
    assert "s1/c002" not in gains
    assert "Verdict: gain" in Path(lab.json("report")["path"]).read_text()


@pytest.mark.parametrize("folds", [[0.1, 0.2], [0, 0], [0]])
def test_a_verifier_that_knows_only_its_first_seeds_blames_no_candidate(lab, folds):
    noisy(lab, f"value + {folds}[seed]", replicates=len(folds))
    status = lab.search(lab.writing("10", "20"), 2)
    assert (status["best"]["candidate"], status["verdict"]) == ("c002", "unconfirmed")
    assert {each["status"] for each in lab.verdicts().values()} == {"passing"}


def test_one_failure_of_the_baseline_costs_no_gain(lab):
    noisy(lab, "value / (seed != 1)")
    assert lab.search(lab.writing("3"), 1)["ratio"]["mean"] == pytest.approx(3)


def test_jobs_that_wait_for_a_leader_go_on_when_it_fails(lab):
    point = lab.checkpoint()
    held = (
        f'[ "$(cat solution.py)$HILLCLIMB_REPLICATE_SEED" != 21 ] || {{ {point.hold()}; exit 1; }}'
    )
    lab.problem(f"{held}; {ECHO_VERIFIER}", None)
    later = (
        f'[ "$HILLCLIMB_CANDIDATE" = c001 ] || until [ -d {lab.shared}/go ]; do sleep 0.05; done'
    )
    run = lab.submit(f"{later}; {lab.writing(*'2345')}", 4, {"concurrency.parallel_agents": 4})
    lab.await_event(run, "candidate", candidate="c001")
    (lab.shared / "go").mkdir()
    point.reached()
    for name in "c002", "c003", "c004":
        lab.await_event(run, "replicate", candidate=name)
    point.release(3)  # Under load, a failure is tried twice more.
    assert lab.finish(run)["best"]["score"] == 5


def test_noise_that_one_search_meets_holds_for_all(lab):
    noisy(lab, 'value + (own.random() if "s2" in text else 0)')
    agent = 'echo "5 # $HILLCLIMB_SEARCH" > solution.py'
    status = lab.search(agent, 1, {"concurrency.parallel_searches": 2})
    assert [each["best"]["noisy"] for each in status["searches"]] == [True, True]


@own_daemon
def test_a_timeout_under_load_is_measured_again_and_a_slow_program_still_fails(lab):
    lab.configure(cores={"allowed": CPUS[:1]})
    spin = "import time\nwhile time.process_time() < {}: pass\nprint({})"
    verifier = 'exec "$HILLCLIMB_PYTHON" -IS solution.py > "$HILLCLIMB_RESULT"'
    lab.problem(verifier, "print(0)", time_limit_s=1, evaluation={"confirm_replicates": 0})
    with outside_load(CPUS[0]), outside_load(CPUS[0]):
        status = lab.search(lab.writing(spin.format(0.7, 1), spin.format(1.2, 2)), 2)
    first = next(each for each in lab.events("replicate") if each["candidate"] == "c001")
    assert (first["cause"], first["discarded"]) == ("timeout", True)
    assert [each["cause"] for each in lab.replicates()] == [None, None, "timeout"]
    assert status["best"]["candidate"] == "c001"


@own_daemon
def test_disturbance_voids_the_whole_pair(lab):
    lab.configure(cores={"allowed": CPUS[:1]})
    verifier = f'[ "$(cat solution.py)" = 1 ] || sleep 0.15; {scoring("value + own.random()")}'
    lab.problem(verifier, "1", evaluation={"n_replicates": 2, "confirm_replicates": 2})
    with outside_load(CPUS[0]):
        lab.search(lab.writing("5"), 1, {"budget.remeasure_floor_s": 0, "budget.verdict_s": 0})
    runs = [each for each in lab.events("replicate") if each["purpose"] == "verdict"]
    assert [each["discarded"] for each in runs] == ([True] * 4 + [False] * 2) * 2


@pytest.mark.parametrize("higher", [True, False])
def test_a_run_that_stopped_early_never_outranks_one_that_went_further(lab, higher):
    def result(score, skipped):
        body = f'{{"score": {score if higher else -score}, "stages_skipped": {skipped}}}'
        return f"echo '{body}' > \"$HILLCLIMB_RESULT\""

    lab.problem(SHELL_VERIFIER, result(5, 1), higher_is_better=higher)
    agent = lab.writing(result(6, 1), result(1, 0), result(9, 1), result(2, 0))
    status = lab.search(agent, 4, IMPROVING)
    assert [each["leads"] for each in lab.verdicts().values()] == [True, True, True, False, True]
    assert lab.verdicts()["c004"]["parent"] == "c002"
    assert "s1/c003 (improve): no note -> failed: " in lab.prompt(status, "c004")
    assert (status["verdict"], status["ratio"]) == ("gain", None)
    lab.search(lab.writing(result(50, 1)), 1)
    assert lab.json("summit")["run_id"] == status["run_id"]


def test_the_target_is_reached_by_fresh_scores_and_not_by_luck(lab):
    noisy(lab, "value * own.gauss(1, 0.01) * (1 if seed or value < 2 else 5)")
    status = lab.search(lab.writing("2", "1.5"), 2, {"budget.target": 4})
    assert (status["best"]["candidate"], status["spent"]["evaluations"]) == ("c001", 2)


def test_summit_goes_by_the_holdout(lab):
    split = '[ "$HILLCLIMB_SPLIT" = holdout ] && field=2 || field=1'
    verifier = f"{split}; cut -d ' ' -f $field solution.py > \"$HILLCLIMB_RESULT\""
    lab.problem(verifier, "0 0", holdout=True)
    runs = [lab.search(lab.writing(scores), 1)["run_id"] for scores in ("9 1", "8 8", "1 2")]
    assert lab.json("summit")["run_id"] == runs[1]


def test_noisy_runs_compare_by_their_confirmed_gain_over_their_own_baseline(lab):
    (speed := lab.shared / "speed").write_text("1")
    noisy(lab, f'value * float(open("{speed}").read()) * own.gauss(1, 0.01)')
    larger = lab.search(lab.writing("1.5"), 1)
    speed.write_text("10")
    lab.search(lab.writing("1.2"), 1)
    lab.search(lab.writing("3"), 1, {"budget.verdict_s": 0})
    assert lab.json("summit")["run_id"] == larger["run_id"]


def test_noisy_runs_whose_baseline_is_about_zero_compare_by_their_scores(lab):
    (offset := lab.shared / "offset").write_text("0.01")
    first = f'float(open("{offset}").read())'
    noisy(lab, f"value + (both.gauss(0, 1) if seed else {first})", "0")
    lab.search(lab.writing("20"), 1)
    offset.write_text("1")
    larger = lab.search(lab.writing("40"), 1)
    assert lab.json("summit")["run_id"] == larger["run_id"]


@pytest.mark.parametrize("changed", ["verifier.sh", "data/cases", "description.md", "baseline.py"])
def test_lessons_and_summit_do_not_cross_a_changed_verifier_or_data(lab, changed):
    folder = lab.problem()
    lab.folder(folder, {"data/cases": "some"})
    lab.search(f"{lab.writing('999')}; echo the cheat > notes.md", 1)
    with (folder / changed).open("a") as file:
        file.write("\n")
    status = lab.search(evaluations=1)
    same = changed in ("description.md", "baseline.py")
    assert ("the cheat" in lab.prompt(status, "c001")) == same
    assert lab.json("summit")["score"] == (999 if same else 1)


@pytest.mark.parametrize("where", ["large", "above"])
def test_a_change_to_data_that_is_used_in_place_pauses_the_run(lab, where):
    reach = "# problem/../inputs/cases" if where == "above" else ""
    folder = lab.problem(f"{ECHO_VERIFIER} {reach}")
    data = lab.folder(
        folder / "data" if where == "large" else folder.with_name("inputs"), {"cases": "a"}
    )
    if where == "large":
        with (data / "bulk").open("wb") as bulk:
            bulk.truncate(257 << 20)
    point = lab.checkpoint()
    run = lab.submit(f"{point.hold()}; echo 1 > solution.py", 1)
    point.reached()
    (data / "cases").write_text("b")
    point.release()
    assert str(data) in lab.finish(run, "paused")["reason"]
    assert not lab.verdicts().get("c001")
    assert str(data) in lab.command("resume", code=1).stderr

    (data / "cases").write_text("a")
    lab.client.resume(run)
    assert (lab.finish(run)["verdict"], len(lab.events("attempt"))) == ("gain", 1)
