"""`hillclimb compare`. No test here depends on how fast anything runs."""

import shlex
import sys

import pytest
from harness import PATIENCE_S, await_exit, raising, scoring, shared_daemon

from hillclimb_client import FailedPrecondition, InvalidArgument

pytestmark = shared_daemon


def spin(cpu_s, then=""):
    code = f"import time\nwhile time.process_time() < {cpu_s}: pass\n{then}"
    return "exec " + shlex.join([sys.executable, "-IS", "-c", code])


def solutions(lab, a, b):
    lab.folder(".", {"a.py": a, "b.py": b})
    return "--problem", "toy", "a.py", "b.py"


def test_commands_run_in_pairs_on_one_core_here_and_in_the_users_environment(lab):
    own = {"TMPDIR": str(lab.shared), "MY_API_KEY": "mine"}
    tell = 'echo {} "$TMPDIR" "$MY_API_KEY" $(grep Cpus_allowed_list /proc/self/status) >> seen'
    compared = lab.json(
        "compare", tell.format("A"), tell.format("B"), "--pairs", 30, environment=own
    )

    assert (compared["pairs"], compared["method"]) == (30, "back_to_back")
    assert [len(compared[side]["scores"]) for side in "ab"] == [30, 30]
    assert compared["ratio"]["low"] <= compared["ratio"]["mean"] <= compared["ratio"]["high"]
    runs = [line.split() for line in (lab.project / "seen").read_text().splitlines()]
    pairs = list(zip(runs[::2], runs[1::2], strict=True))
    assert {one[0] + other[0] for one, other in pairs} == {"AB", "BA"}
    assert all(one[1:] == other[1:] and one[-1].isdigit() for one, other in pairs)
    assert {tuple(run[1:3]) for run in runs} == {(str(lab.shared), "mine")}
    assert [path.name for path in lab.project.iterdir()] == ["seen"]


def test_it_stops_once_it_is_sure_and_ends_with_a_sentence(lab):
    done = lab.command("compare", "sleep 0.3", "true", "--budget", "1h")
    assert done.stdout.splitlines()[-1].startswith("B is ")
    assert " faster than A (" in done.stdout
    assert done.stderr.startswith("Queued for the first pair\n")


def test_together_compares_cpu_times(lab):
    # Only a machine that is quiet enough shows that both keep their core busy.
    for _ in range(5):
        compared = lab.client.compare(spin(0.2), spin(0.25), together=True, pairs=10)
        if compared["method"] == "together":
            break
    assert (compared["method"], compared["verdict"]) == ("together", "worse")
    assert compared["ratio"]["mean"] == pytest.approx(1.25, abs=0.05)


def test_together_is_not_fooled_by_a_command_that_waits(lab):
    compared = lab.client.compare(spin(0.06), spin(0.03, "time.sleep(1)"), together=True, pairs=4)
    assert (compared["method"], compared["pairs"]) == ("back_to_back", 4)
    assert compared["ratio"]["mean"] > 1
    assert compared["warnings"]


def test_it_shows_in_ps_and_ends_with_its_client(lab):
    point = lab.checkpoint()
    with lab.start("compare", point.hold(), point.hold()) as command:
        pid = int(point.reached())
        [holder] = [core["holder"] for core in lab.client.ps()["cores"] if core["holder"]]
        assert holder["run_id"] == "compare"
        command.kill()
        command.wait(PATIENCE_S)
    await_exit(pid)


def test_a_command_that_fails_has_no_time(lab):
    with raising(FailedPrecondition, " B ", " 3", "no such input"):
        lab.client.compare("true", "echo no such input; exit 3")


def test_two_noisy_solutions(lab):
    lab.problem(scoring("value * own.gauss(1, 0.01)"))
    arguments = solutions(lab, "1", "0.9")
    compared = lab.json("compare", *arguments)
    assert (compared["verdict"], compared["method"]) == ("worse", "back_to_back")
    assert compared["ratio"]["low"] < 0.9 < compared["ratio"]["high"] < 1
    assert compared["a"]["median"] == pytest.approx(1, abs=0.02)
    lab.command("compare", *arguments, "--fail-if-worse", "5%", code=1)
    lab.command("compare", *arguments, "--fail-if-worse", 15)
    assert lab.client.runs() == []
    progress = []
    lab.client.compare("a.py", "b.py", problem="toy", pairs=2, on_progress=progress.append)
    assert progress[1].startswith("1 of 2 pairs in ")


@pytest.mark.parametrize(
    ("b", "verdict", "said"),
    [
        ("5", "better", "25% better than"),
        ("4.0", "unclear", "the same as"),
        ("3", "worse", "25% worse"),
    ],
)
def test_two_exact_solutions(lab, b, verdict, said):
    lab.problem()
    arguments = solutions(lab, "4", b)
    compared = lab.json("compare", *arguments)
    assert (compared["verdict"], compared["method"], compared["pairs"]) == (verdict, "exact", 3)
    assert said in lab.command("compare", *arguments).stdout


def test_a_solution_that_fails_or_fails_its_tests_has_no_score(lab):
    tests = {"root": "tests", "command": ["sh", "-c", "! grep 7 solution.py"]}
    (lab.problem(unit_tests=tests) / "tests").mkdir()
    for programs, side, other in (("x", "1"), " A ", " B "), (("1", "7"), " B ", " A "):
        message = lab.refusal("FAILED_PRECONDITION", "compare", *solutions(lab, *programs))
        assert (side in message, other in message) == (True, False)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"pairs": 3, "budget": "5s"}, "--pairs"),
        ({"pairs": 0}, "pairs"),
        ({"together": True, "cpus": 2}, "--together"),
        ({"together": True, "problem": "toy"}, "--together"),
        ({"settings": {"seed": 1}}, "--problem"),
        ({"cpus": 999}, "--cpus"),
    ],
)
def test_options_that_do_not_fit_are_refused(lab, options, named):
    with pytest.raises(InvalidArgument, match=named):
        lab.client.compare("touch ran", "touch ran", **options)
    assert not (lab.project / "ran").exists()
