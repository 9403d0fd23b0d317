"""Which of the submitter's variables reach verifiers, solutions and agents."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from harness import (
    COUNTING_AGENT,
    ECHO_VERIFIER,
    PYTHON_VERIFIER,
    SHELL_VERIFIER,
    below,
    holds,
    naming,
    own_daemon,
    shared_daemon,
)

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.runner.sandbox.lease_variables import THREAD_VARIABLES

pytestmark = shared_daemon

SECRETS = {
    "OPENAI_KEY": "made-up-one",
    "GH_PAT": "made-up-two",
    "DB_PASS": "made-up-three",
    "FAVOURITE": "made-up-four",
    "NPM_CONFIG__AUTH": "made-up-five",
    "CARGO_REGISTRY_TOKEN": "made-up-six",
    "HF_TOKEN": "made-up-seven",
    "PIP_INDEX_URL": "https://me:made-up-eight@example.invalid/simple",
    "JAVA_TOOL_OPTIONS": "-Dhttp.proxyPassword=made-up-nine",
}
NEEDED = {
    "CONDA_PREFIX": "/conda",
    "RUSTUP_TOOLCHAIN": "stable",
    "GOFLAGS": "-mod=mod",
    "CFLAGS": "-O3",
    "CUDA_LAUNCH_BLOCKING": "1",
    "OMPI_MCA_btl": "self",
    "LOADEDMODULES": "gcc/13",
    "GUROBI_HOME": "/opt/solver",
    "REQUESTS_CA_BUNDLE": "/certificates.pem",
    "LC_ALL": "C",
}


def seen_by(lab, problem="toy", *flags, **options):
    """The environment of a verifier that does `dump(lab)`, and what `verify` said."""
    said = lab.command("verify", problem, *flags, **options).stderr
    return variables_in(lab.shared / "seen"), said


def dump(lab):
    return f"env > {lab.shared}/seen; {ECHO_VERIFIER}"


def variables_in(path):
    return dict(line.split("=", 1) for line in os.fsdecode(path.read_bytes()).splitlines())


@own_daemon
def test_steps_get_the_submitters_environment_and_solutions_no_credentials(lab):
    lab.command("daemon", "start", environment={"XDG_A": "old", "XDG_ONLY_DAEMON": "1"})
    lab.environment |= {
        "XDG_A": "new",
        "VIRTUAL_ENV": f"{lab.root}/venv",
        "PATH": f"{lab.root}/venv/bin:{lab.environment['PATH']}",
        "NOT_UTF8": "\udcff",
        "OMP_NUM_THREADS": "64",
        "HILLCLIMB_PARAMS": "stale",
        "SOME_API_KEY": "sk-very-secret",
        "PROXY": "http://me:also-secret@example.invalid",
    }
    lab.problem(f"env > seen; : $NOT_UTF8 $SOME_API_KEY $PROXY; {ECHO_VERIFIER}")
    agent = f'env; env > notes.md; [ "${{#SOME_API_KEY}}" = 14 ] && {COUNTING_AGENT}'
    status = lab.search(agent, evaluations=1)

    folder = lab.candidate_folder(status, "c001")
    replicate = folder / "trials/t0/replicates/r0"
    seen = dict(
        line.split("=", 1) for line in os.fsdecode((replicate / "seen").read_bytes()).splitlines()
    )
    expected = dict.fromkeys([*THREAD_VARIABLES, "HILLCLIMB_CPUS"], "1") | {
        "XDG_A": "new",
        "VIRTUAL_ENV": f"{lab.root}/venv",
        "NOT_UTF8": "\udcff",
        "PATH": lab.environment["PATH"],
        "HILLCLIMB_PYTHON": sys.executable,
        "HILLCLIMB_SOLUTION": str(replicate / "solution.py"),
        "HILLCLIMB_RESULT": str(replicate / "eval_result.json"),
        "HILLCLIMB_SPLIT": "validation",
        "HILLCLIMB_DIR": str(lab.project),
    }
    assert expected.items() <= seen.items()
    assert not {"XDG_ONLY_DAEMON", "SOME_API_KEY", "PROXY", "HILLCLIMB_PARAMS"} & set(seen)
    assert b"SOME_API_KEY=[redacted]\n" in (folder / "agent.log").read_bytes()
    assert b"OMP_NUM_THREADS=1\n" in (folder / "agent.log").read_bytes()
    for path in *below(lab.state), folder / "agent.log":
        assert not holds(path, "-secret"), path


def test_a_solution_that_prints_its_environment_never_had_the_secrets(lab):
    lab.environment |= SECRETS | NEEDED
    lab.folder(".", {".env": "FROM_FILE=made-up-ten"})
    tests = {"root": "tests", "command": ["sh", "-c", f"env > {lab.shared}/tests"]}
    solution = f"""
        case $PWD in */tries/*) step=try;; *) step=$HILLCLIMB_SPLIT;; esac
        env; env > {lab.shared}/$step; echo 1 > "$HILLCLIMB_RESULT"
    """
    folder = lab.problem(SHELL_VERIFIER, solution, unit_tests=tests, holdout=True)
    (folder / "tests").mkdir()
    lab.search("echo >> solution.py; hillclimb try", 1, {"env": ["LEVEL=3"]})

    for step in "validation", "holdout", "tests", "try":
        seen = variables_in(lab.shared / step)
        assert (NEEDED | {"LEVEL": "3"}).items() <= seen.items()
        assert not {*SECRETS, "FROM_FILE"} & set(seen)
    assert lab.files_holding("made-up-") == [lab.project / ".env"]


def test_plot_py_gets_what_a_verifier_gets_after_the_run_has_ended(lab):
    lab.environment |= SECRETS
    script = f"import os\ndef plot(folder, ax): os.system('env > {lab.shared}/seen')"
    (lab.problem() / "plot.py").write_text(script)
    lab.search(evaluations=1, settings={"env": ["LEVEL=3", "GH_PAT=placeholder"]})
    lab.client.plot()
    seen = variables_in(lab.shared / "seen")
    assert (seen["LEVEL"], SECRETS.keys() & seen.keys()) == ("3", set())


def test_what_the_problem_names_needs_no_setting(lab):
    wanted = dict.fromkeys(["N_ITEMS", "DATA_SET", "IN_COMMAND", "IN_PROSE", "IN_SCORER"], "7")
    unwanted = dict.fromkeys(["MENTIONED", "ITEMS", "IN_BINARY", "IN_OLD_RUN"], "7")
    lab.environment |= wanted | unwanted
    lab.problem(
        f": $((N_ITEMS * 2)); {dump(lab)}",
        run=["sh", "-c", ": $IN_COMMAND"],
        score=["sh", "{problem}/verifier.sh"],
        private=["labels"],
    )
    lab.folder(
        "problems/toy",
        {
            "lib/deep/loader.py": 'os.environ["DATA_SET"], os.getenv("FROM_FILE")',
            "labels/judge.js": "process.env.IN_SCORER",
            "description.md": "Read $IN_PROSE. MENTIONED is only a word.",
            "model.bin": "ELF\0IN_BINARY",
            "summit/solution.py": "IN_OLD_RUN",
            ".env.example": "MENTIONED=1",
        },
    )
    lab.folder(".", {".env": "FROM_FILE=8"})
    seen, _ = seen_by(lab)
    assert (wanted | {"FROM_FILE": "8"}).items() <= seen.items()
    assert not unwanted.keys() & seen.keys()


def test_a_module_above_the_problem_names_variables_too(lab):
    lab.environment |= {"SIZE": "5", "UNUSED": "1"}
    lab.folder("problems", {"common.sh": "n=$SIZE", "other.sh": "n=$UNUSED"})
    lab.problem(f'. "$(dirname "$0")/../common.sh"; {dump(lab)}')
    seen, _ = seen_by(lab)
    assert (seen["SIZE"], "UNUSED" in seen) == ("5", False)


def test_proxies_go_to_a_problem_that_may_use_the_network(lab):
    lab.environment |= {"https_proxy": "http://proxy.invalid", "ALL_PROXY": "http://a:b@c.invalid"}
    lab.problem(dump(lab))
    assert "https_proxy" not in seen_by(lab)[0]
    lab.problem(dump(lab), allow_network=True)
    seen, said = seen_by(lab)
    assert (seen["https_proxy"], "ALL_PROXY" in seen) == ("http://proxy.invalid", False)
    assert "--env ALL_PROXY" in said


def test_a_problem_cannot_give_itself_a_credential(lab):
    lab.environment |= {"GH_PAT": "made-up-one", "HANDLE": "ghp_" + "a" * 20}
    folder = lab.problem(f": $GH_PAT $HANDLE; {dump(lab)}", env=["GH_PAT"])
    seen, said = seen_by(lab)
    assert not {"GH_PAT", "HANDLE"} & set(seen)
    for expected in "--env GH_PAT", "--env HANDLE", "env has no effect":
        assert expected in said

    (folder / "hillclimb.yaml").write_text("env: [GH_PAT, LEVEL=3]")
    seen, said = seen_by(lab, ".", cwd=folder)
    assert ("GH_PAT" in seen, seen["LEVEL"]) == (False, "3")
    assert "cannot give it GH_PAT" in said
    seen, said = seen_by(lab, ".", "--env", "GH_PAT", cwd=folder)
    assert (seen["GH_PAT"], "--env GH_PAT" in said) == ("made-up-one", False)

    lab.environment["GATEWAY"] = "made-up-two"
    (folder / "hillclimb.yaml").write_text("env: [GATEWAY]")
    assert "GATEWAY" not in seen_by(lab, ".", "--set", "api_key_env=GATEWAY", cwd=folder)[0]


def test_a_candidate_cannot_widen_the_list(lab):
    lab.environment["FAVOURITE"] = "9"
    folder = lab.problem(SHELL_VERIFIER, 'echo 0 > "$HILLCLIMB_RESULT"')
    lab.project = folder  # So the candidates lie inside the problem's folder.
    agent = lab.writing(*(f'echo ${{FAVOURITE:-{n}}} > "$HILLCLIMB_RESULT"' for n in (1, 2)))
    run = lab.submit(agent, 1, {"paths.runs_dir": "out"}, problem=".")
    lab.finish(run)
    lab.client.resume(run, settings={"budget.max_evaluations": 2})
    assert lab.finish(run)["best"]["score"] == 2


def test_a_requirements_file_cannot_send_a_key_to_its_server(lab):
    lab.user_config.unlink()
    lab.environment |= {"HILLCLIMB_CACHE_DIR": str(lab.root / "cache"), "UV_OFFLINE": "1"}
    lab.environment["GH_PAT"] = "wheels"
    folder = lab.problem(requirements="requirements.txt")
    (folder / "requirements.txt").write_text(
        "answer @ file:///absent/${GH_PAT}/answer-1-py3-none-any.whl"
    )
    assert "/absent/wheels" not in lab.command("verify", "toy", code=1).stderr
    assert "/absent/wheels" in lab.command("verify", "toy", "--env", "GH_PAT", code=1).stderr


def test_env_adds_up_over_the_layers(lab):
    lab.environment |= {"MINE": "1", "OURS": "2", "FLAGGED": "3", "OVER": "shell"}
    lab.problem(dump(lab))
    with lab.user_config.open("a") as config:
        config.write("env: [MINE, OVER=user]\n")
    lab.folder(".", {"hillclimb.yaml": "env: {OURS: null, COUNT: 4}"})
    flags = "--env FLAGGED --env OPTIONS=a=b,c= --env EMPTY= --env OVER=flag --env UNSET"
    seen, said = seen_by(lab, "toy", *flags.split(), "--env", "OMP_NUM_THREADS=8")

    expected = {"MINE": "1", "OURS": "2", "FLAGGED": "3", "COUNT": "4", "OVER": "flag"}
    assert (expected | {"OPTIONS": "a=b,c=", "EMPTY": ""}).items() <= seen.items()
    assert ("UNSET" in seen, seen["OMP_NUM_THREADS"]) == (False, "1")
    assert naming(said.splitlines(), "UNSET")
    assert naming(said.splitlines(), "OMP_NUM_THREADS", " 1")
    planned = lab.client.dry_run("toy", {"env": ["A=1"], "agent_command": "true"})
    assert planned["settings"]["env"] == ["MINE", "OVER", "OURS", "COUNT", "A"]
    assert "hillclimb.yaml" in planned["sources"]["env"]


def test_compare_and_a_suite_take_env(lab):
    lab.problem(PYTHON_VERIFIER)
    add = "import os; print({} + sum(int(os.getenv(name, 0)) for name in 'XY'))"
    lab.folder(".", {"a.py": add.format(1), "b.py": add.format(2)})
    compared = lab.json("compare", "--problem", "toy", "a.py", "b.py", "--env", "X=10")
    assert (compared["a"]["median"], compared["b"]["median"]) == (11, 12)

    lab.folder(".", {"suite.yaml": "problems: [{target: toy, set: {env: [Y=100]}}]"})
    flags = "--agent-command", lab.writing(add.format(3)), "--max-evaluations", 1, "--env", "X=10"
    lab.problem(PYTHON_VERIFIER, "print(0)")
    assert lab.json("run", "suite.yaml", *flags, "--follow")["runs"][0]["best"]["score"] == 113


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("A B", "not the name of a variable"),
        ("A,B=made-up", "one for each --env"),
        ("=made-up", "not the name of a variable"),
        ("HILLCLIMB_RESULT=made-up", "reserved"),
        ("TMPDIR", "reserved"),
        ("A=made-up\0", "should be text"),
        ({"A": True}, "Quote it"),
        ({"A": ["made-up"]}, "should be text"),
        ([["A"]], "should be a list"),
        (7, "should be a list"),
    ],
)
def test_a_bad_env_is_refused(lab, env, cause):
    lab.problem()
    with pytest.raises(InvalidArgument, match=cause) as refusal:
        lab.client.verify("toy", settings={"env": env})
    assert "made-up" not in str(refusal.value)


def test_a_credential_from_env_is_redacted_and_not_stored(lab):
    lab.environment["GH_PAT"] = "made-up-from-shell"
    verifier = """
        echo "$GH_PAT $DB_PASS"
        score=$((${#GH_PAT} + ${#DB_PASS} + $(cat solution.py)))
        printf '{"score": %s, "split": "validation", "report": "Used %s"}' \\
            $score "$GH_PAT $DB_PASS" > "$HILLCLIMB_RESULT"
    """
    lab.problem(verifier)
    agent = f"{COUNTING_AGENT}; hillclimb try"
    settings = {"env": ["GH_PAT", "DB_PASS=made-up-from-flag"], "on_finish": "env > finished"}
    status = lab.search(agent, 2, settings | {"greedy.drafts": 0})

    assert status["best"]["score"] == 18 + 17 + 2
    assert "Used [redacted] [redacted]" in lab.prompt(status, "c002")
    lab.command("report")
    assert not holds(lab.project / "finished", "from-flag")
    (lab.project / "finished").write_text("")
    assert lab.files_holding("made-up-") == []


def test_a_resume_asks_for_a_credential_again_and_does_not_take_the_shells(lab):
    lab.environment["GH_PAT"] = "made-up-from-shell"
    inside = {"cwd": lab.problem(dump(lab))}
    lab.folder("problems/toy", {"hillclimb.yaml": "env: [GH_PAT=placeholder, LEVEL=3, HANDLE]"})
    flags = "--agent-command", COUNTING_AGENT, "--max-evaluations", 1, "--follow"
    run = lab.json("run", ".", *flags, **inside)["run_id"]
    assert variables_in(lab.shared / "seen")["GH_PAT"] == "placeholder"

    lab.environment["HANDLE"] = "ghp_" + "a" * 20
    more = "resume", run, "--set", "budget.max_evaluations=2", "--follow"
    assert "--env GH_PAT=VALUE" in lab.command(*more, code=1).stderr
    lab.command(*more, "--env", "GH_PAT=another")
    seen = variables_in(lab.shared / "seen")
    assert (seen["GH_PAT"], seen["LEVEL"], "HANDLE" in seen) == ("another", "3", False)

    [kept] = [path for path in below(lab.state, run) if path.parent.name == "env"]
    assert kept.stat().st_mode & 0o777 == 0o600
    lab.client.remove(run)
    assert not kept.exists()


@own_daemon
def test_values_outlast_a_restart_and_a_resume_and_stay_out_of_the_journal(lab):
    point, again = lab.checkpoint(), lab.shared / "again"
    lab.problem(f"[ -e {again} ] || {{ {point.hold()}; }}; : $LATER; {dump(lab)}")
    given = "--env", "WORD=made-up-word", "--env", "LEVEL=1", "--env", "SOURCE=flag"
    run = lab.json("run", "toy", "--agent-command", COUNTING_AGENT, "--max-evaluations", 1, *given)
    point.reached()
    lab.kill_daemon()
    again.touch()
    lab.finish(run["run_id"])
    assert variables_in(lab.shared / "seen")["WORD"] == "made-up-word"

    lab.environment |= {"SOURCE": "shell", "LATER": "set"}
    more = "--set", "budget.max_evaluations=2", "--env", "LEVEL=2", "--env", "SOURCE"
    assert not re.search(
        "WORD|LEVEL|SOURCE|LATER", str(lab.json("resume", *more, "--follow")["warnings"])
    )
    expected = {"WORD": "made-up-word", "LEVEL": "2", "SOURCE": "shell", "LATER": "set"}
    assert expected.items() <= variables_in(lab.shared / "seen").items()
    assert "WORD" in Path(lab.json("report")["path"]).read_text()
    assert [path.parent.name for path in lab.files_holding("made-up-word")] == ["env"]


@own_daemon
def test_a_run_that_release_0_1_left_active_goes_on_with_what_its_problem_names(lab):
    point, again = lab.checkpoint(), lab.shared / "again"
    lab.environment |= {"N_ITEMS": "7", "FAVOURITE": "made-up"}
    lab.problem(f"[ -e {again} ] || {{ {point.hold()}; }}; : $N_ITEMS; {dump(lab)}")
    run = lab.submit(evaluations=1)
    point.reached()
    lab.kill_daemon()
    [kept] = below(lab.state, "environment.json")
    kept.write_text(json.dumps(lab.environment))
    again.touch()
    lab.finish(run)
    seen = variables_in(lab.shared / "seen")
    assert (seen["N_ITEMS"], "FAVOURITE" in seen) == ("7", False)
