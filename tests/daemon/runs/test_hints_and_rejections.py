"""`hint`, `focus`, `reject` and `add`: on a live run and on one at rest, with kills."""

import shutil
from pathlib import Path

import pytest
from harness import (
    COUNTING_AGENT,
    ECHO_VERIFIER,
    assert_names,
    naming,
    raising,
    scoring,
    shared_daemon,
)

from hillclimb_client import FailedPrecondition, InvalidArgument, NotFound

ONLY_IMPROVE = {"greedy.drafts": 0, "greedy.ensemble": False}
HOSTILE = "{{ 7 * 7 }} {% raw %} [b]bold[/b] <script>alert(1)</script> $(reboot) é"


def parents(lab):
    return {each["candidate"]: each["parent"] for each in lab.events("opened")}


def best_file(status):
    return Path(status["best"]["path"], "solution.py").read_text().strip()


def held_at(lab, candidate, *solutions, settings=()):
    """Start a run whose agent waits, once, when it is to write this candidate."""
    point, passed = lab.checkpoint(), lab.shared / "passed"
    hold = f"[ $HILLCLIMB_CANDIDATE != {candidate} ] || [ -e {passed} ] || {{ {point.hold()}; }}"
    agent = f"{hold}; {lab.writing(*solutions)}"
    run = lab.submit(agent, len(solutions), ONLY_IMPROVE | dict(settings))
    point.reached()
    passed.touch()
    return run, point


def test_a_hint_is_in_every_later_prompt_as_text(lab):
    lab.problem()
    run, _ = held_at(lab, "c002", "1", "2", "3")
    assert lab.json("hint", run, HOSTILE)["hints"] == [{"number": 1, "text": HOSTILE}]
    lab.kill_daemon()
    status = lab.finish(run)
    assert HOSTILE not in lab.prompt(status, "c001")
    assert HOSTILE in lab.prompt(status, "c003")

    lab.command("hint", run, "Use a table.")
    lab.command("hint", run, "--remove", 1)
    lab.kill_daemon()
    assert lab.client.status(run) == status | {"hints": [{"number": 2, "text": "Use a table."}]}
    assert_names(lab.command("hint", run, "--list").stdout, "2. Use a table.")
    lab.client.resume(run, settings={"budget.max_evaluations": 4, "agent_command": COUNTING_AGENT})
    prompt = lab.prompt(lab.finish(run), "c004")
    assert "Use a table." in prompt
    assert HOSTILE not in prompt


def test_a_hint_that_is_blank_or_too_long_is_refused(lab):
    lab.problem()
    run = lab.search(evaluations=1)["run_id"]
    assert_names(lab.refusal("INVALID_ARGUMENT", "hint", run, " "), "text")
    assert_names(lab.refusal("INVALID_ARGUMENT", "hint", run, "a" * 4001), "4,000")
    assert lab.client.status(run)["hints"] == []


def test_a_focus_holds_until_it_is_turned_off(lab):
    lab.problem()
    run, _ = held_at(lab, "c003", "1", "10", "11", "2", "3", settings={"greedy.stall": 1})
    assert lab.json("focus", run, "c001")["searches"][0]["focus"] == "c001"
    lab.kill_daemon()
    lab.finish(run)
    # All three descend from c001, and c003 is the best of them.
    assert parents(lab)["c004"] == "c003"

    lab.client.focus(run, "c005")
    lab.kill_daemon()
    lab.writing("1", "10", "11", "2", "3", "4", "5", "6")
    lab.client.resume(run, settings={"budget.max_evaluations": 7})
    assert lab.finish(run)["best"]["candidate"] == "c003"
    assert [parents(lab)[each] for each in ("c006", "c007")] == ["c005", "c006"]

    assert lab.json("focus", run, "--off")["searches"][0]["focus"] is None
    lab.client.resume(run, settings={"budget.max_evaluations": 8, "greedy.stall": 0})
    lab.finish(run)
    assert parents(lab)["c008"] == "c003"


def test_a_rejected_cheat_is_neither_parent_nor_lesson_nor_result(lab):
    lab.problem()
    run, _ = held_at(
        lab, "c004", "1", "900", "901", "902", "2", settings={"budget.max_evaluations": 4}
    )
    status = lab.json("reject", run, "c002", "--why", "It reads the labels.")
    assert (status["candidate"], status["best"]["candidate"]) == ("s1/c002", "c001")
    lab.kill_daemon()
    status = lab.finish(run)

    assert (lab.verdicts()["c004"]["status"], parents(lab)["c005"]) == ("abandoned", "c001")
    assert (best_file(status), status["verdict"]) == ("2", "gain")
    assert status["best"]["record"]["score"] == 2
    prompt = lab.prompt(status, "c005")
    assert "It reads the labels." in prompt
    assert "90" not in prompt.replace(str(lab.root), "")
    assert [lab.client.show(run, f"c00{n}")["rejected"] for n in (1, 2, 3)] == [False, True, True]


def test_a_rejection_at_rest_chooses_the_result_anew_and_can_be_undone(lab):
    lab.problem()
    before = lab.search(lab.writing("2", "900", "3"), 3, {"greedy.drafts": 3})
    run = before["run_id"]
    status = lab.json("reject", run, "best", "--why", "No tables of answers.")
    assert (status["state"], status["reason_code"]) == ("completed", "max_evaluations")
    assert (best_file(status), status["verdict"]) == ("3", "gain")
    assert status["spent"] == before["spent"]
    assert len(lab.events("search")) == 2
    assert len(lab.events("attempt")) == 3
    lab.kill_daemon()
    assert lab.json("summit")["score"] == 3

    lab.problem(f"{ECHO_VERIFIER} # Mended.")
    later = lab.search(evaluations=1)
    assert "No tables of answers." in lab.prompt(later, "c001")

    assert best_file(lab.client.reject(run, "c002", undo=True)) == "900"
    assert "No tables of answers." not in lab.prompt(lab.search(evaluations=1), "c001")


def test_a_kill_during_the_new_verdict_costs_no_call(lab):
    point, armed = lab.checkpoint(), lab.shared / "armed"
    lab.problem(f"[ ! -e {armed} ] || {{ rm {armed}; {point.hold()}; }}; {ECHO_VERIFIER}")
    run = lab.search(lab.writing("900", "3"), 2, {"greedy.drafts": 2})["run_id"]
    armed.touch()
    with lab.start("reject", run, "c001") as command:
        point.reached()
        command.kill()
    lab.kill_daemon()
    status = lab.finish(run, reason_code="max_evaluations")
    assert (best_file(status), status["verdict"]) == ("3", "gain")
    assert len(lab.events("attempt")) == 2


@shared_daemon
def test_with_noise_the_new_result_earns_its_place_and_a_new_verdict(lab):
    lab.problem(scoring("value * own.gauss(1, 0.01)"), baseline="10\n")
    before = lab.search(lab.writing("900", "20", "11"), 3, {"greedy.drafts": 3})
    status = lab.client.reject(before["run_id"], "c001")
    assert (status["best"]["candidate"], status["verdict"]) == ("c002", "gain")
    assert status["ratio"]["mean"] == pytest.approx(2, rel=0.05)
    assert lab.verdicts()["c002"]["challenge"]["leader"] == "c000"

    runs = len(lab.events("replicate"))
    unchanged = lab.client.reject(before["run_id"], "c003")
    assert (unchanged["ratio"], len(lab.events("replicate"))) == (status["ratio"], runs)


@shared_daemon
def test_a_run_that_reached_its_target_by_cheating_can_go_on(lab):
    lab.problem()
    run = lab.search(lab.writing("900", "50"), 5, {"budget.target": 40})["run_id"]
    status = lab.client.reject(run, "c001")
    assert (status["reason_code"], status["verdict"], best_file(status)) == (
        "steered",
        "no_gain",
        "0",
    )
    lab.client.resume(run)
    assert best_file(lab.finish(run, reason_code="target")) == "50"


def test_an_addition_is_scored_at_once_and_built_on(lab):
    lab.problem()
    (lab.project / "mine.py").write_text("50\n")
    run, _ = held_at(lab, "c001", "1", "unused", "51", settings={"budget.max_evaluations": 2})
    assert lab.json("add", run, "mine.py")["candidate"] == "s1/c002"
    (lab.project / "mine.py").unlink()
    assert lab.await_event(run, "candidate", candidate="c002")["score"] == 50
    lab.kill_daemon()
    assert best_file(lab.finish(run)) == "51"
    assert parents(lab)["c003"] == "c002"


def test_files_folders_and_patches_are_added_to_a_run_at_rest(lab):
    (lab.root / "bin/git").symlink_to(shutil.which("git"))
    lab.problem()
    run = lab.search(evaluations=1, settings={"budget.total_s": 600})["run_id"]
    patch = "--- a/solution.py\n+++ b/solution.py\n@@ -1 +1 @@\n-0\n+9\n"
    lab.folder("", {"v2.py": "7\n", "idea/solution.py": "8\n", "fix": patch, "bad.py": "oops\n"})
    for path, best in ("v2.py", "7"), ("idea", "8"), ("fix", "9"), ("bad.py", "9"):
        status = lab.json("add", run, path)
        assert (status["state"], status["verdict"], best_file(status)) == (
            "completed",
            "gain",
            best,
        )
    lab.kill_daemon()
    assert lab.client.show(run, status["candidate"])["status"] == "buggy"
    assert lab.client.status(run)["spent"]["evaluations"] == len(lab.events("attempt")) == 1


@shared_daemon
def test_a_stopped_run_takes_a_rejection_and_an_addition_and_stays_stopped(lab):
    lab.problem()
    run, _ = held_at(lab, "c003", "1", "900", "unused")
    before = lab.client.stop(run)
    status = lab.client.reject(run, "c002")
    assert (status["state"], status["reason"], best_file(status)) == (
        "stopped",
        before["reason"],
        "1",
    )
    status = lab.client.add(run, lab.folder("", {"mine.py": "5\n"}) / "mine.py")
    assert (status["state"], status["verdict"], best_file(status)) == ("stopped", None, "5")
    assert not list(lab.state.glob("**/environment.json"))


@shared_daemon
def test_what_cannot_be_done_changes_nothing(lab):
    lab.problem()
    before = lab.search(lab.writing("1", "1"), 1, ONLY_IMPROVE)
    run, client = before["run_id"], lab.client
    with raising(InvalidArgument, "baseline"):
        client.reject(run, "c000")
    with raising(NotFound, "c077"):
        client.reject(run, "c077")
    with raising(FailedPrecondition, "s1/c001"):
        client.reject(run, "c001", undo=True)
    with raising(NotFound, "absent.py"):
        client.add(run, "absent.py")
    with raising(NotFound, "--list"):
        client.remove_hint(run, 4)
    for text in " \n", "x" * 5000:
        with raising(InvalidArgument, "text"):
            client.hint(run, text)
    assert_names(lab.refusal("INVALID_ARGUMENT", "hint", "Try harder"), "--list")
    assert_names(lab.refusal("INVALID_ARGUMENT", "focus", run), "--off")
    assert client.status(run) == before


@shared_daemon
def test_resume_names_the_files_that_have_changed(lab):
    folder = lab.problem()
    (folder / "verifier.sh").write_bytes(f"{ECHO_VERIFIER}\r\n".encode())
    run = lab.search(evaluations=1)["run_id"]
    (folder / "verifier.sh").touch()
    assert lab.client.resume(run, settings={"budget.max_evaluations": 2})["warnings"] == []
    best = lab.finish(run)["best"]["path"]

    (folder / "description.md").write_text("No tables of answers.\n")
    [warning] = lab.client.resume(run, settings={"budget.max_evaluations": 3})["warnings"]
    assert naming([warning], "description.md", f"--seed-from {best}")
    assert "verifier.sh" not in warning


@shared_daemon
def test_show_prints_the_diff_where_that_is_shorter(lab):
    lab.problem(
        'head -n 1 solution.py > "$HILLCLIMB_RESULT"',
        "0\n" + "".join(f"# {n}\n" for n in range(200)),
    )
    lab.search("sed -i 1s/0/5/ solution.py", 1, ONLY_IMPROVE)
    shown = lab.command("show").stdout
    assert_names(shown, "-0\n+5\n", "--code")
    assert "# 199" not in shown
    assert "# 199" in lab.command("show", "--code").stdout
    assert "# 199" in lab.json("show")["files"][0]["text"]


def test_what_was_rejected_with_its_parent_can_be_added_again(lab):
    lab.problem()
    run = lab.search(lab.writing("9\n", "5\n"), 2, ONLY_IMPROVE)["run_id"]
    assert lab.client.reject(run, "c001")["best"]["candidate"] == "c000"
    (lab.project / "mine.py").write_text("5\n")
    assert lab.client.add(run, "mine.py")["best"]["score"] == 5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_patch_as_an_editor_saves_it_is_added(lab, encoding):
    (lab.root / "bin/git").symlink_to(shutil.which("git"))
    lab.problem(baseline="1\n")
    run = lab.search(evaluations=1)["run_id"]
    patch = "--- a/solution.py\r\n+++ b/solution.py\r\n@@ -1 +1 @@\r\n-1\r\n+77"
    (lab.project / "mine.patch").write_bytes(patch.encode(encoding))
    assert lab.client.add(run, "mine.patch")["best"]["score"] == 77


def test_an_addition_that_the_agent_cannot_edit_does_not_keep_a_run_from_resuming(lab):
    lab.problem(baseline="1\n")
    run = lab.client.submit("toy", {"budget.max_evaluations": 1})["run_id"]
    lab.finish(run)
    (lab.project / "empty.py").touch()
    lab.client.add(run, "empty.py")
    lab.client.resume(run, settings={"budget.max_evaluations": 2})
    assert lab.finish(run)["spent"]["evaluations"] == 2


def test_a_trial_is_shown_with_its_own_outcome_and_is_not_rejected_alone(lab):
    space = '{"a": {"type": "categorical", "choices": ["1", "no"], "default": "1"}}'
    verifier = 'grep -q \'"value": *"no"\' params.json && exit 3; echo 1 > "$HILLCLIMB_RESULT"'
    (lab.problem(verifier) / "params.json").write_text(space)
    run = lab.search(evaluations=1)["run_id"]
    assert lab.client.show(run, "c000")["status"] == "passing"
    shown = lab.client.show(run, "c000@1")
    assert (shown["status"], shown["reason"]) == ("buggy", lab.events("trial")[0]["reason"])
    with raising(InvalidArgument, "@"):
        lab.client.reject(run, "c000@1")
