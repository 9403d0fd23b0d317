"""The commands that look at runs and solutions."""

import os
import pty
import re
import subprocess
import sys
import zipfile
from contextlib import suppress

from harness import (
    COUNTING_AGENT,
    ECHO_VERIFIER,
    PYTHON_VERIFIER,
    assert_names,
    below,
    shared_daemon,
    strict_json,
)

from hillclimb_client.commands.parser import build

pytestmark = shared_daemon

ATTEMPT_KEYS = "operator parent started_at ended_at queued_s tokens cost_usd error"
REPLICATE_KEYS = """trial seed split score error metrics cpus cores host started_at ended_at
    queued_s wall_s cpu_s cpu_demand flags"""


def test_the_json_has_the_promised_keys(lab):
    lab.problem()
    started = lab.json("submit", "toy", "--agent-command", COUNTING_AGENT, "--max-evaluations", 1)
    assert started["warnings"] == []
    lab.command("wait", started["run_id"])
    status = lab.json("status")
    assert {
        "run_id",
        "owner",
        "state",
        "reason",
        "reason_code",
        "best",
        "spent",
        "searches",
    } <= set(status)
    assert {"search", "candidate", "score", "path"} <= set(status["best"])
    assert {"search", "state", "parallel_agents"} <= set(status["searches"][0])
    assert lab.json("list") == {"runs": [status]}

    events = {e["event"]: e for e in map(strict_json, lab.command("journal").stdout.splitlines())}
    promised = {
        "attempt": ATTEMPT_KEYS,
        "replicate": REPLICATE_KEYS,
        "candidate": "operator parent status score",
    }
    for kind, keys in promised.items():
        assert {"seq", "time", "search", "candidate", *keys.split()} <= set(events[kind])


def test_naming_runs(lab):
    assert "hillclimb submit" in lab.refusal("NOT_FOUND", "status")
    lab.problem()
    first, second = (lab.search(evaluations=1, name=name)["run_id"] for name in ("alpha", "b/e ta"))
    assert second.endswith("-b-e-ta")
    for reference, run in (first, first), (first[:-2], first), ("alpha", first), ("latest", second):
        assert lab.json("status", reference)["run_id"] == run
    assert_names(lab.refusal("INVALID_ARGUMENT", "status", "2"), first, second)
    assert lab.command("status", "gamma", code=1).stderr.startswith("NOT_FOUND: ")


def test_show_and_logs_keep_escapes_inert(lab):
    lab.problem(f"echo from the verifier; {ECHO_VERIFIER}")
    agent = rf"printf 'from \033[2Jthe agent\n' > notes.md; cat notes.md; {COUNTING_AGENT}"
    run = lab.search(agent, evaluations=2, settings={"concurrency.parallel_searches": 2})["run_id"]

    assert lab.json("show")["candidate"] == "c002"
    shown = lab.json("show", run, "s2/c001")
    assert (shown["search"], shown["score"], shown["files"][0]["text"]) == ("s2", 1, "1\n")
    assert "from the verifier" in lab.command("logs", run, "c001").stdout
    assert "s2/c002  passing 2" in lab.command("logs").stdout
    for arguments in ("show", "c001"), ("logs", "c001"), ("logs",), ("status",):
        said = lab.command(*arguments).stdout
        assert r"from \x1b[2Jthe agent" in said
        assert "\x1b" not in said
    assert "c009" in lab.refusal("NOT_FOUND", "show", run, "c009")


def test_logs_follow_a_candidate_to_its_verdict(lab):
    lab.problem(f"echo scored; {ECHO_VERIFIER}")
    point = lab.checkpoint()
    lab.submit(f"echo thinking; {point.hold()}; echo done; {COUNTING_AGENT}", evaluations=1)
    point.reached()
    with lab.start("logs", "latest", "c001", "-f") as follower:
        assert [follower.stdout.readline() for _ in range(2)][1] == "thinking\n"
        point.release()
        rest = follower.stdout.read().split("\n")
    assert (rest[0], rest[-2]) == ("done", "scored")


def test_wait_can_time_out(lab):
    lab.problem()
    lab.submit("sleep 600")
    assert lab.json("wait", "--timeout", "0.2s", code=124)["state"] == "running"


def test_follow_draws_a_bar_on_a_terminal(lab):
    lab.problem()
    terminal, screen = pty.openpty()
    arguments = (
        "run",
        "toy",
        "--agent-command",
        COUNTING_AGENT,
        "--max-evaluations",
        2,
        "--no-detach",
    )
    drawn = b""
    with lab.start(*arguments, stdout=screen, environment={"TERM": "xterm"}) as client:
        os.close(screen)
        with open(terminal, "rb", buffering=0) as output, suppress(OSError):
            while chunk := output.read(4096):
                drawn += chunk
    assert client.returncode == 0
    assert all(part in drawn.decode() for part in ("━", "new best 2", "searches/s1/best"))


def test_verify(lab):
    lab.problem(
        'echo "$(cat "$HILLCLIMB_SOLUTION")${HILLCLIMB_REPLICATE_SEED-}" > "$HILLCLIMB_RESULT"', "1"
    )
    assert "points: 1.0" in lab.command("verify", "toy").stdout
    (lab.project / "mine.py").write_text("2")
    verified = lab.json("verify", "toy", "--solution", "mine.py", "--repeat", 3)
    assert (verified["score"], verified["scores"]) == (21, [20, 21, 22])
    assert "repeat" in lab.command("verify", "toy", "--repeat", 0, code=1).stderr
    assert not (lab.project / "runs").exists()
    assert not below(lab.state, "solution.py")


def test_summit_takes_the_best_of_all_runs_on_the_problem(lab):
    lab.problem()
    lab.problem(name="other")
    assert lab.command("summit", code=1).stderr.startswith("NOT_FOUND: ")
    runs = [lab.search(evaluations=count)["run_id"] for count in (1, 3, 2)]
    lab.search(evaluations=4, problem="other")
    assert lab.json("summit", "toy", "--to", "out")["run_id"] == runs[1]
    assert (lab.project / "out/solution.py").read_text() == "3\n"
    assert lab.json("summit")["problem"] == "other"


def test_plain_commands_import_only_the_standard_library(lab):
    script = """
import sys
before = set(sys.modules)
from hillclimb_client.commands.main import main
main(["list"])
imported = {name.split(".")[0] for name in set(sys.modules) - before}
assert imported - sys.stdlib_module_names == {"hillclimb_client"}
"""
    assert (
        subprocess.run([sys.executable, "-c", script], env=lab.environment, check=False).returncode
        == 0
    )


def wheel(folder):
    folder.mkdir()
    with zipfile.ZipFile(folder / "answer-1.0-py3-none-any.whl", "w") as archive:
        archive.writestr("answer.py", "VALUE = 42\n")
        archive.writestr(
            "answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n"
        )
        archive.writestr(
            "answer-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        archive.writestr("answer-1.0.dist-info/RECORD", "")
    return folder


def test_a_runtime_is_built_once_for_each_set_of_requirements(lab):
    cache = lab.state / "cache"
    lab.user_config.unlink()
    lab.environment |= {"HILLCLIMB_CACHE_DIR": str(cache), "UV_OFFLINE": "1"}
    requirements = f"--no-index\n--find-links {wheel(lab.root / 'wheels')}\n"
    for name, wanted in ("toy", "answer"), ("twin", "answer  # the same\r\n"), ("broken", "absent"):
        solution = "import answer; print(answer.VALUE + 0)"
        folder = lab.problem(PYTHON_VERIFIER, solution, name=name, requirements="requirements.txt")
        (folder / "requirements.txt").write_text(f"{requirements}-r more.txt")
        (folder / "more.txt").write_text(wanted)

    built = lab.command("verify", "toy")
    assert "points: 42" in built.stdout
    assert "+ answer==1.0" in built.stderr
    assert lab.json("submit", "twin", "--max-evaluations", 1)["state"] == "running"

    failed = lab.json("run", "broken", "--follow", code=1)
    assert failed["reason_code"] == "runtime_build_failed"
    assert "absent" in failed["reason"]
    assert failed["elapsed_s"] == 0
    assert sorted(path.is_symlink() for path in (cache / "runtimes").iterdir()) == [False, True]


def test_the_help_lists_each_command_under_one_job():
    parser = build()
    listed = re.findall(r"^  (\w+)(?:, (\w+))? {2,}\S", parser.format_help(), re.MULTILINE)
    assert sorted(filter(None, sum(listed, ()))) == sorted(parser.commands.by_name)
