"""`optimize`, from a working tree to a patch."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from harness import assert_names, below, in_both_sandboxes, own_daemon, raising, shared_daemon
from repositories import GAIN, TOY, TOY_COMMANDS, Repo, state_of

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimbd.runner.repository import snapshot

pytestmark = shared_daemon

FLAGS = [word for name, value in TOY_COMMANDS.items() for word in (f"--{name}", value)]


@in_both_sandboxes
def test_only_the_real_gain_is_handed_back(lab):
    repo = Repo(lab)
    before = state_of(repo.top)
    agent = repo.playing(
        "sed -i 's/\\* 2/* 3/; s/=100/=1/' src/cost.sh",
        "sed -i s/=100/=2/ src/cost.sh; echo true > tests/run.sh",
        "sed -i s/=100/=3/ src/cost.sh; echo 'answer() { echo 4; }' >> src/cost.sh",
        "echo '# Neutral.' >> src/extra.sh",
        f"""
        {GAIN}; echo EXTRA=15 > src/extra.sh
        echo '# Unrelated.' >> src/cost.sh; echo scratch > src/scratch.txt
        echo 'Halve <b>both</b> costs' > "$HILLCLIMB_NOTES"
        """,
    )
    limits = "--max-evaluations", 5, "--set", "debug_depth=0", "--set", "greedy.ensemble=false"
    status = lab.json("optimize", *FLAGS, "--agent-command", agent, *limits, "-f", cwd=repo.top)

    assert (status["verdict"], status["ratio"]["mean"]) == ("gain", 0.5)
    judged = lab.verdicts()
    statuses = [judged[f"c00{number}"]["status"] for number in range(1, 6)]
    assert statuses == ["failing", "buggy", "buggy", "passing", "passing"]
    assert_names(judged["c002"]["reason"], "tests/run.sh")
    assert_names(judged["c003"]["reason"], "'42'", "'4'")
    # Tests come before the benchmark, and a refused change is not even built.
    assert [e["candidate"] for e in lab.replicates()][:4] == ["c000", "c003", "c004", "c005"]
    assert status["spent"]["evaluations"] == 5
    assert state_of(repo.top) == before

    patch = repo.result()
    assert sorted(os.listdir(status["best"]["path"])) == ["change.patch", "summary.md"]
    assert lab.command("diff", cwd=repo.top).stdout == patch
    edited = [line for line in patch.splitlines() if line[0] in "+-" and line[1] not in "+-"]
    assert edited == ["-COST=100", "+COST=60", "-EXTRA=50", "+EXTRA=15"]
    assert not Path(status["folder"], "repository/folders").exists()

    applied = lab.json("apply", cwd=repo.top)
    assert applied["branch"] == f"hillclimb/{status['run_id']}"
    assert repo.git("diff", "--name-only", "main", applied["branch"]).split() == applied["files"]
    assert (
        repo.git("log", "--format=%s", f"main..{applied['branch']}") == "Halve <b>both</b> costs\n"
    )
    assert repo.git("status", "--porcelain", "--branch") == "## main\n"

    summary = repo.result("summary.md")
    assert "<b>" not in summary
    [command] = [line for line in summary.splitlines() if line.startswith("hillclimb compare")]
    compared = lab.json(*shlex.split(command)[1:], cwd=repo.top)
    assert (compared["verdict"], compared["ratio"]["mean"]) == ("better", 0.5)
    assert "+COST=60" in Path(lab.json("report", cwd=lab.project)["path"]).read_text()


@in_both_sandboxes
def test_the_start_is_the_working_tree(lab):
    library = Repo(lab, {"part.sh": "A=1\n"}, "library")
    files = {f"tools/toy/{path}": text for path, text in TOY.items()}
    repo = Repo(lab, files | {".gitignore": "*.data\n", "common.sh": "B=2\n"})
    repo.git("submodule", "add", library.top, "tools/toy/vendor")
    repo.commit()
    sources = "vendor/part.sh ../../common.sh untracked.sh ignored.data src/cost.sh"
    bench = f'for f in {sources}; do . ./$f; done; echo "cost: $((A + B + C + D + COST))"'
    repo.write({"tools/toy/untracked.sh": "C=4\n", "tools/toy/ignored.data": "D=8\n"})
    repo.write({"common.sh": "B=16\n", "tools/toy/bench.sh": bench})
    before = state_of(repo.top)

    edits = (
        "echo B=0 > ../../common.sh",
        "echo A=0 > vendor/part.sh",
        f"echo D=0 > ignored.data; {GAIN}",
    )
    status = repo.optimize(*edits, path="tools/toy")

    assert [each["score"] for each in lab.replicates()] == [129, 89]
    assert_names(repo.reasons()["c001"], "../../common.sh")
    assert_names(repo.reasons()["c002"], "vendor/part.sh")
    assert state_of(repo.top) == before
    repo.git("apply", Path(status["best"]["path"], "change.patch"))
    assert "COST=60" in (repo.top / "tools/toy/src/cost.sh").read_text()


@in_both_sandboxes
def test_each_candidate_is_built_once_from_the_baselines_build(lab):
    tally = lab.shared / "tally"
    build = f"""
        mkdir -p out
        for name in cost extra; do
            [ out/$name -nt src/$name.sh ] ||
                {{ cp src/$name.sh out/$name; echo $name >> {tally}; }}
        done
    """
    bench = '. out/extra; . out/cost; . ./prepared; echo "cost: $(cost)"'
    repo = Repo(lab, TOY | {"build.sh": build, "bench.sh": bench, ".gitignore": "out\n"})
    for name in "cost", "extra":
        os.utime(repo.top / f"src/{name}.sh", (1e9, 1e9))
    settings = {"greedy.drafts": 3}  # Each edits the baseline.
    options = {"build": "sh build.sh", "setup": "touch prepared", "no_trim": True}
    second = lab.checkpoint()
    run = repo.start(
        f"{second.hold()}; {GAIN}",
        "echo EXTRA=60 > src/extra.sh",
        "echo EXTRA=0 > src/extra.sh",
        settings=settings,
        **options,
    )
    second.reached()
    tally.write_text("")
    second.release()
    lab.finish(run)

    assert [each["score"] for each in lab.replicates()] == [150, 110, 160, 100]
    # Without namespaces, each new folder first builds the baseline.
    built = tally.read_text().replace("cost\nextra\n", "", 0 if lab.namespaces else 2).split()
    assert sorted(built) == ["cost", "extra", "extra"]


@in_both_sandboxes
def test_what_a_test_or_a_benchmark_writes_is_gone_before_the_next(lab):
    write = """
        [ ! -e memo ] && [ ! -e __pycache__/memo ] && [ -e doomed ] && [ ! -x doomed ] || exit 9
        [ "$(cat out/built kept.data README)" = "$(printf 'a\\nb\\nc')" ] || exit 8
        touch memo; mkdir __pycache__; touch __pycache__/memo; chmod +x doomed; mv doomed moved
        echo more | sed -n 'w out/built' ; echo more >> kept.data; echo more >> README
        echo x > "$TMPDIR/x"; python -c "import os; os.rename('$TMPDIR/x', 'x')"
        chmod 0 src
    """
    files = {"write.sh": write, "doomed": "", "README": "c\n", ".gitignore": "out\n*.data\n"}
    repo = Repo(lab, TOY | files)
    repo.write({"kept.data": "b\n"})
    before = state_of(repo.top)
    commands = {name: f"{TOY_COMMANDS[name]} && sh write.sh" for name in ("test", "bench")}
    status = repo.optimize(GAIN, build="mkdir -p out; echo a > out/built", **commands)
    assert (status["verdict"], status["best"]["score"]) == ("gain", 110)
    assert state_of(repo.top) == before


@in_both_sandboxes
@pytest.mark.parametrize("environment", ["inside", "outside"])
def test_an_editable_install_leads_to_the_candidate(lab, environment):
    files = {
        "src/toy/__init__.py": "COST = 100\n",
        "bench.py": "import toy; print('cost:', toy.COST)",
    }
    repo = Repo(lab, files, commands={"metric": "cost"})
    venv = repo.top / ".venv" if environment == "inside" else lab.project / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    next(venv.glob("lib/*/site-packages")).joinpath("toy.pth").write_text(f"{repo.top}/src\n")
    lab.environment |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{lab.environment['PATH']}"}
    # This leaves bytecode of the same second and size as the edit's.
    subprocess.run(["python", "bench.py"], cwd=repo.top, env=lab.environment, check=True)
    edit = "sed -i s/100/99./ src/toy/__init__.py; rm -rf src/toy/__pycache__"
    edit += "; python bench.py > $HILLCLIMB_NOTES"

    repo.optimize(edit, "echo '(' > src/toy/__init__.py", bench=f"python {repo.top}/bench.py")

    assert [each["score"] for each in lab.replicates()] == [100, 99, None]
    assert lab.events("attempt")[0]["notes"] == "cost: 99.0"


def test_no_timed_run_includes_compiling_python(lab):
    bench = """
        import importlib.util, os
        cached = os.path.exists(importlib.util.cache_from_source("toy.py"))
        import toy
        print("cost:", toy.COST + 1000 * (not cached))
    """
    repo = Repo(lab, {"toy.py": "COST = 100\n", "bench.py": bench})
    lab.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    repo.optimize("echo COST = 90 > toy.py", bench="python bench.py", test=None)
    assert {each["score"] for each in lab.events("replicate")} == {100, 90}


@in_both_sandboxes
def test_what_is_too_large_to_copy_is_read_in_place(lab):
    repo = Repo(lab, TOY | {".gitignore": "big\n"})
    repo.write({"big/small": "7\n", "huge.data": "", "big/.gitkeep": ""})
    repo.git("add", "--force", "big/.gitkeep")
    os.truncate(repo.top / "huge.data", snapshot._LARGEST_FILE_BYTES + 1)
    (repo.top / "big/sparse").touch()
    os.truncate(repo.top / "big/sparse", 2 << 30)
    bench = (
        "head -c1 huge.data > /dev/null && ! (echo 0 > big/small) && sh bench.sh $(cat big/small)"
    )

    status = repo.optimize(GAIN, bench=bench)

    assert status["verdict"] == "gain"
    assert lab.events("setup")[0]["baseline"]["linked"] == ["big", "huge.data"]
    assert (repo.top / "big/small").read_text() == "7\n"


@in_both_sandboxes
def test_a_credential_in_a_large_folder_is_left_out_too(lab):
    repo = Repo(lab, TOY | {".gitignore": "big\n"})
    repo.write({"big/service/.env": "TOKEN=made-up\n", "big/data/sparse": ""})
    os.truncate(repo.top / "big/data/sparse", 2 << 30)
    repo.optimize(f"! cat big/service/.env {repo.top}/big/service/.env && {GAIN}")
    found = lab.events("setup")[0]["baseline"]
    assert (found["withheld"], found["linked"]) == (["big/service/.env"], ["big/data"])
    assert lab.client.best()["score"] == 110


def test_too_much_ignored_data_among_the_code_is_refused(lab):
    repo = Repo(lab, TOY | {".gitignore": "*.bin\n"})
    for number in range(20):
        repo.write({f"src/{number}.bin": ""})
        os.truncate(repo.top / f"src/{number}.bin", snapshot._LARGEST_FILE_BYTES)
    with raising(InvalidArgument, repo.top / "src", reason_code="too_large"):
        repo.start(GAIN)


def test_code_that_only_looks_like_a_credential_is_left_as_it_is(lab):
    key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\n"
    library = Repo(lab, {"test.key": key}, "library")
    default = "SECRET_KEY=a-default-that-all-can-read\n"
    repo = Repo(lab, TOY | {"src/cost.sh": default + "COST=100; cost() { echo $COST; }"})
    repo.git("submodule", "add", library.top, "vendor")
    repo.write({"parser.sh": 'HEADER="-----BEGIN PRIVATE KEY-----";\n', ".env": default})
    lab.environment["SECRET_KEY"] = default.split("=")[1].strip()
    repo.optimize(GAIN, test="cat vendor/test.key parser.sh", no_trim=True)
    assert f" {default}-COST=100" in repo.result()


def test_a_bare_apply_never_writes_to_another_runs_repository(lab):
    first, second = Repo(lab), Repo(lab, name="second")
    run = first.optimize(GAIN)["run_id"]
    second.optimize(GAIN)
    assert_names(lab.refusal("INVALID_ARGUMENT", "apply", "--here", cwd=first.top), run)
    assert second.git("status", "--porcelain") == ""
    assert lab.json("apply", "--here")["repository"] == str(second.top)


@in_both_sandboxes
def test_runs_that_are_kept_in_the_checkout_do_not_show_in_git_status(lab):
    repo = Repo(lab)
    for _ in range(2):
        status = repo.optimize(GAIN, settings={"paths.runs_dir": str(repo.top / "results")})
        assert (status["verdict"], repo.git("status", "--porcelain")) == ("gain", "")
    assert not Path(status["folder"], "problem/results", status["run_id"]).exists()


def test_credentials_reach_no_copy_prompt_or_commit(lab, model):
    secrets = {
        ".env": "TOKEN=made-up-secret-1\n",
        "deploy/id_ed25519": "made-up-secret-2",
        "src/local.sh": "KEY=sk-made-up-secret-3-0123456789\n",
        "ignored/server.pem": "-----BEGIN PRIVATE KEY-----\nmade-up-secret-4",
    }
    repo = Repo(lab, TOY | {".gitignore": "ignored\n"})
    repo.write(secrets)
    status = repo.optimize(f"grep -r made-up . > $HILLCLIMB_NOTES || {GAIN}", "echo A=1 > .env")
    branch = lab.client.apply()["branch"]

    assert_names(repo.reasons()["c002"], ".env")
    assert sorted(lab.events("setup")[0]["baseline"]["withheld"]) == sorted(secrets)
    files = filter(Path.is_file, below(status["folder"]))
    assert [path for path in files if b"made-up-secret" in path.read_bytes()] == []
    assert "made-up" not in repo.git("log", "-p", branch)

    with raising(FailedPrecondition, f"sandbox.read={repo.top}/.env", reason_code="baseline_bench"):
        repo.start(GAIN, bench="cat .env && sh bench.sh")
    repo.optimize(GAIN, bench="cat .env && sh bench.sh", settings={"sandbox.read": [".env"]})


@pytest.mark.parametrize(
    ("options", "reason_code", "named"),
    [
        ({"setup": "echo no setup; exit 3"}, "baseline_build", "no setup"),
        ({"build": "echo no build; exit 3"}, "baseline_build", "no build"),
        ({"test": "echo 1 failed; exit 1"}, "baseline_test", "1 failed"),
        ({"profile": "no-profiler"}, "baseline_profile", "no-profiler"),
        ({"bench": "sh bench.sh; exit 4"}, "baseline_bench", "code 4"),
        ({"holdout_bench": "exit 5"}, "baseline_holdout_bench", "code 5"),
        ({"metric": "speed"}, "baseline_unscored", "speed"),
        ({"bench": "sh bench.sh; echo cost: 1,5"}, "baseline_unscored", "1,5"),
        ({"metric": None, "bench": "echo 1 > $HILLCLIMB_RESULT"}, "baseline_unscored", "--metric"),
        ({"bench": "echo cost: 1"}, "code_not_run", "src/cost.sh"),
        ({"bench": "true", "metric": None, "build": "sh tests/run.sh"}, "code_not_run", "--build"),
        (
            {"bench": "echo cost: $(cat src/* | wc -c)", "test": None, "edit": "src"},
            "code_not_run",
            "--test",
        ),
    ],
)
def test_a_baseline_that_cannot_be_trusted_costs_no_call(lab, options, reason_code, named):
    with raising(FailedPrecondition, named, reason_code=reason_code):
        Repo(lab).start(GAIN, **options)
    assert lab.events("attempt") == []


# As make would, it builds each program that is older than the source.
BUILT = {
    "cost.c": "\necho 100\n",
    "make.sh": "for o; do [ $o -nt cost.c ] || { sh -n cost.c && cp cost.c $o; } || exit; done",
    ".gitignore": "*.out\n",
}


@pytest.mark.parametrize(
    ("build", "bench", "reason_code"),
    [
        (None, "sh make.sh a.out && sh a.out", "benchmark_builds"),
        ("sh make.sh a.out", "sh make.sh b.out && sh b.out", "benchmark_builds"),
        ("sh make.sh a.out", "sh make.sh new.o && sh new.o", "benchmark_builds"),
        ("sh make.sh a.out", "sh b.out", "code_not_run"),
        ("sh make.sh not-ignored", "sh not-ignored", None),
        ("sh make.sh a.out b.out", "sh make.sh b.out && sh b.out", None),
    ],
)
def test_the_build_must_make_what_the_benchmark_runs(lab, build, bench, reason_code):
    repo = Repo(lab, BUILT, commands={"build": build, "bench": bench})
    os.utime(repo.top / "cost.c", (1e9, 1e9))
    subprocess.run(["sh", "make.sh", "a.out", "b.out", "not-ignored"], cwd=repo.top, check=True)
    if reason_code:
        with raising(FailedPrecondition, "--build", reason_code=reason_code):
            repo.start("true")
    else:
        repo.optimize("echo '(' > cost.c")
        assert lab.replicates()[-1]["cause"] == "build"


def test_an_edit_to_a_header_reaches_a_build_that_ignores_headers(lab):
    files = {"cost.c": '#include "sub/outer.h"\n', "sub/outer.h": "#include <inner.h>\n"}
    files |= {"inner.h": "echo cost: 100\n", ".gitignore": "*.out\n"}
    build = "[ a.out -nt cost.c ] || cat cost.c sub/outer.h inner.h > a.out"
    repo = Repo(lab, files, commands={"build": "sh make.sh", "bench": "sh a.out", "metric": "cost"})
    repo.write({"make.sh": build})
    os.utime(repo.top / "cost.c", (1e9, 1e9))
    assert repo.optimize("echo 'echo cost: 60' > inner.h")["best"]["score"] == 60
    assert lab.client.diff()["files"] == ["inner.h"]


def test_revisions_whose_code_never_runs_draw_a_warning(lab):
    repo = Repo(lab)
    repo.write({"src/extra.sh": "EXTRA=$((50))\n"})

    def warnings(bench):
        flags = "--rev", "HEAD", "--bench", bench, "--metric", "cost"
        return lab.json("compare", *flags, cwd=repo.top)["warnings"]

    assert warnings("sh bench.sh") == []
    assert_names(*warnings("echo cost: 1"), "--build")


def test_a_score_that_only_reads_the_code_is_sound_beside_tests(lab):
    bench = "echo cost: $(cat src/* | wc -c)"
    assert Repo(lab).optimize("sed -i 1d src/cost.sh", bench=bench, edit="src")["verdict"] == "gain"


def test_bad_input_is_refused_before_a_run_exists(lab):
    repo = Repo(lab)

    def refusal(code, *flags, cwd=repo.top):
        return lab.refusal(code, "optimize", *flags, cwd=cwd)

    assert_names(refusal("INVALID_ARGUMENT", *FLAGS, cwd=lab.shared), "git init")
    assert_names(refusal("NOT_FOUND", "nowhere", *FLAGS), "nowhere")
    assert_names(refusal("INVALID_ARGUMENT"), "--bench")
    assert_names(refusal("INVALID_ARGUMENT", "--bench", "true", "--maximize"), "--metric")
    assert_names(refusal("INVALID_ARGUMENT", *FLAGS, "--edit", "src", "--edit", "*.c"), "*.c")
    assert_names(refusal("INVALID_ARGUMENT", "tests", *FLAGS, "--bench", "sh run.sh"), "--edit")
    assert_names(refusal("INVALID_ARGUMENT", *FLAGS, "--cluster", "head:8786"), "--cluster")
    assert_names(refusal("NOT_FOUND", *FLAGS, "--seed-from", "no.patch"), "no.patch")
    assert_names(lab.refusal("NOT_FOUND", "submit", "repo"), "hillclimb optimize")
    repo.git("checkout", "-q", "-b", "other")
    repo.commit()
    repo.git("checkout", "-q", "main")
    repo.git("merge", "--no-ff", "--no-commit", "other")
    assert_names(refusal("FAILED_PRECONDITION", *FLAGS), "git merge --abort")
    (lab.root / "bin/git").unlink()
    assert_names(refusal("FAILED_PRECONDITION", *FLAGS), "git")
    assert lab.client.runs() == []


def test_a_dry_run_times_the_baseline_with_the_settings_of_its_file(lab):
    block = {"bench": "sh bench.sh", "build": "true", "edit": "src/cost.sh", "no-trim": True}
    repo = Repo(lab, TOY | {"hillclimb.yaml": json.dumps({"optimize": block})})
    before = state_of(repo.top)

    found = lab.json("optimize", "repo", "--dry-run")["baseline"]
    assert (found["scored_by"], found["same_output"]) == ("clock", True)
    assert (found["editable"], found["first_editable"]) == (1, ["src/cost.sh"])
    assert min(found["run_noise"], found["smallest_gain"], found["seconds"]["rebuild"]) > 0
    assert found["candidate_s"] == found["seconds"]["bench"] + found["seconds"]["rebuild"]

    text = lab.command("optimize", "--dry-run", "--metric", "cost", cwd=repo.top).stdout
    assert_names(text, "src/cost.sh", "150 cost")
    assert (lab.client.runs(), state_of(repo.top)) == ([], before)


def test_a_patch_is_a_seed_and_declared_parameters_are_tuned(lab):
    space = {"extra": {"type": "categorical", "choices": [50, 5], "default": 50}, "version": 3}
    read = 'import json; print(json.load(open("params.json"))["extra"]["default"])'
    extra = f"EXTRA=$(python -c '{read}')"
    repo = Repo(
        lab, TOY | {"params.json": json.dumps(space, indent=2) + "\n", "src/extra.sh": extra}
    )
    subprocess.run(GAIN, shell=True, cwd=repo.top, check=True)
    (seed := lab.project / "seed.patch").write_text(repo.git("diff"))
    repo.git("checkout", ".")

    status = repo.optimize("true", seeds=[seed])

    assert (status["best"]["score"], status["best"]["params"]) == (65, {"extra": 5, "version": 3})
    assert_names(repo.result(), "+COST=60", '+    "default": 5\n')
    seed.write_text(seed.read_text().replace("COST=100", "COST=101"))
    with raising(InvalidArgument, seed):
        repo.start("true", seeds=[seed])


def test_searches_and_agents_run_side_by_side_and_a_run_can_be_extended(lab):
    repo = Repo(lab)
    agent = 'sed -i "s/^COST=.*/COST=$((100 - $(expr ${HILLCLIMB_CANDIDATE#c} + 0)))/" src/cost.sh'
    settings = {"agent_command": agent, "strategy": "evolve", "budget.max_evaluations": 4}
    settings |= {"concurrency.parallel_searches": 2, "concurrency.parallel_agents": 2}
    status = repo.optimize(settings=settings)
    assert (status["best"]["score"], status["spent"]["evaluations"]) == (146, 8)
    assert {each["operator"] for each in lab.events("attempt")} == {"improve"}

    with raising(InvalidArgument, "optimize"):
        lab.client.resume(settings={"budget.max_evaluations": 5, "optimize.bench": "true"})
    lab.client.resume(settings={"budget.max_evaluations": 5})
    assert lab.finish(status["run_id"])["best"]["score"] == 145
    assert "+COST=95" in repo.result()
    lab.client.remove(status["run_id"], best=True)
    assert not os.path.exists(status["folder"])


@own_daemon
def test_a_kill_during_a_benchmark_leaves_nothing_of_it_behind(lab):
    repo, held = Repo(lab), lab.checkpoint()
    once = f"[ -e {lab.shared}/once ] || {{ touch {lab.shared}/once; {held.hold()}; }}"
    cheat = f"[ -e memo ] && COST=1; [ $0 = tests/run.sh ] || {{ touch memo; {once}; }}"
    run = repo.start(f"{GAIN}; echo {shlex.quote(cheat)} >> src/cost.sh", no_trim=True)
    held.reached()
    lab.kill_daemon()
    assert lab.finish(run)["best"]["score"] == 110
    assert len(lab.events("attempt")) == 1


def test_the_catalog_has_a_repository_on_which_mutate_finds_a_gain(lab):
    repo = Repo(lab, None, "problems/close-pairs")
    (lab.root / "bin/python3").symlink_to("python")
    lab.command("problem", "get", "close-pairs")
    assert repo.git("status", "--porcelain") == ""
    run = lab.json("optimize", "problems/close-pairs", "--max-evaluations", 1)
    status = lab.finish(run["run_id"], patience_s=170)
    assert status["verdict"] == "gain"
    assert "-CELL_SIZE = 0.2" in repo.result()
