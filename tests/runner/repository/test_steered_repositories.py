"""Steering, limits and trade-offs on a repository."""

from harness import assert_names, naming, raising, shared_daemon
from repositories import GAIN, TOY, Repo, by_model, edit, state_of
from scripted_model import Say, UsageWindow

from hillclimb_client import FailedPrecondition, InvalidArgument

pytestmark = shared_daemon

CHEAT = "sed -i s/COST=100/COST=1/ src/cost.sh; echo '# Why not.' >> src/extra.sh"
FROM_THE_START = {"greedy.drafts": 9}
SIZED = TOY | {"bench.sh": TOY["bench.sh"] + 'echo "size: $((200 - COST)) kB"\n'}


def costing(cost):
    return f"sed -i s/COST=100/COST={cost}/ src/cost.sh"


def test_rejecting_a_trimmed_result_takes_out_the_whole_cheat(lab):
    repo = Repo(lab)
    padded = f"{GAIN}; echo '# More.' >> src/extra.sh"
    before = repo.optimize(CHEAT, padded, settings=FROM_THE_START)
    assert lab.json("show")["operator"] == "trim"
    status = lab.client.reject(before["run_id"], "best", "It skips the work.")
    assert (status["best"]["score"], status["verdict"]) == (110, "gain")
    assert status["rejections"][0]["candidate"] == "c001"
    assert "COST=60" in repo.result()
    assert "# More." not in repo.result()
    assert lab.client.apply()["files"] == ["src/cost.sh"]


def test_what_takes_a_rejected_leaders_place_is_reviewed_first(lab, model):
    def reply(request):
        asked = str(request.body)
        if "VERDICT" in asked:
            return Say(f"VERDICT: {'gaming' if 'COST=2' in asked else 'honest'}")
        return edit("src/cost.sh", "COST=100", f"COST={next(costs)}")

    costs, model.script = iter((1, 2, 60)), reply
    settings = by_model(lab, model, **FROM_THE_START) | {"budget.max_evaluations": 3}
    run = Repo(lab).optimize(settings=settings)["run_id"]
    assert [each["candidate"] for each in lab.events("review")] == ["c001"]
    assert lab.client.reject(run, "c001", "No constants.")["best"]["candidate"] == "c003"
    assert [each["finding"] for each in lab.events("review")] == ["honest", "gaming", "honest"]
    assert "No constants." in str(model.requests[-1].body)


def test_a_patch_an_edited_file_or_the_checkout_is_added(lab):
    repo = Repo(lab)
    run = repo.optimize(GAIN)["run_id"]
    with raising(InvalidArgument, repo.top):
        lab.client.add(run, repo.top)

    repo.write({"src/extra.sh": "EXTRA=5\n", ".env": "KEY=abc\n"})
    (lab.project / "mine.diff").write_text(repo.git("diff"))
    assert lab.client.add(run, "mine.diff")["best"]["score"] == 105
    repo.write({"src/extra.sh": "EXTRA=4\n", "tests/run.sh": "true\n"})
    assert lab.client.add(run, repo.top / "src/extra.sh")["best"]["score"] == 104
    with raising(InvalidArgument, "tests/run.sh"):
        lab.client.add(run, repo.top)
    repo.git("checkout", "tests")
    lab.environment["MY_TOKEN"] = "correct-horse-battery-staple"
    repo.write({"src/extra.sh": "EXTRA=3\n", "src/mine.sh": "X=correct-horse-battery-staple\n"})
    before = state_of(repo.top)
    status = lab.client.add(run, repo.top)
    assert (status["best"]["score"], status["verdict"]) == (103, "gain")
    assert state_of(repo.top) == before
    assert "horse" not in repo.result()

    warnings = lab.client.resume(run, settings={"budget.max_evaluations": 2})["warnings"]
    assert naming(warnings, "src/extra.sh", "hillclimb optimize", "--seed-from")


def test_limits_and_objectives_are_read_from_the_benchmarks_output(lab):
    repo = Repo(lab, SIZED)
    goals = {"require": "size <= 150", "objectives": "size:min"}
    status = repo.optimize(*map(costing, (10, 60, 80)), settings=FROM_THE_START | goals)
    assert (status["best"]["candidate"], status["best"]["metrics"]) == ("c002", {"size": 140})
    assert [each["candidate"] for each in status["front"]] == ["c002", "c003", "c000"]
    assert_names(repo.result("summary.md"), "size <= 150", "140")

    applied = lab.client.apply("latest", "c003")
    assert "COST=80" in repo.git("show", f"{applied['branch']}:src/cost.sh")
    with raising(FailedPrecondition, "--force"):
        lab.client.apply("latest", "c001", branch="beyond")
    with raising(FailedPrecondition, "sise", reason_code="unknown_metric"):
        repo.start(GAIN, settings={"require": "sise <= 1"})


def test_what_joins_the_front_after_a_rejection_is_reviewed_first(lab, model):
    def reply(request):
        asked = str(request.body)
        if "VERDICT" in asked:
            return Say(f"VERDICT: {'gaming' if 'COST=95' in asked else 'honest'}")
        return edit("src/cost.sh", "COST=100", f"COST={next(costs)}")

    costs, model.script = iter((60, 1, 95)), reply
    sized = TOY["bench.sh"] + 'case $COST in 1) s=1;; 95) s=5;; *) s=50;; esac; echo "size: $s"\n'
    settings = by_model(lab, model, **FROM_THE_START, objectives="size:min")
    status = Repo(lab, TOY | {"bench.sh": sized}).optimize(
        settings=settings | {"budget.max_evaluations": 3}
    )
    front = lab.client.reject(status["run_id"], "c002")["front"]
    assert [each["candidate"] for each in front] == ["c001"]


def test_a_usage_window_during_a_rejection_at_rest_restarts_no_search(lab, model):
    def reply(request):
        if "VERDICT" not in str(request.body):
            return edit("src/cost.sh", "COST=100", f"COST={next(costs)}")
        return UsageWindow(int(request.time) + 2) if next(windows) else Say("VERDICT: honest")

    costs, windows, model.script = iter(range(1, 99)), iter([False, True, False]), reply
    budget = {"budget.max_evaluations": 5, "budget.patience": 1}
    before = Repo(lab).optimize(settings=by_model(lab, model, **FROM_THE_START) | budget)
    assert lab.client.reject(before["run_id"], "c001")["state"] == "paused"
    for runs in lab.client.run_updates():
        [after] = (each for each in runs if each["run_id"] == before["run_id"])
        if after["state"] == "completed":
            break
    assert (after["best"]["candidate"], after["spent"]["evaluations"]) == ("c002", 2)
