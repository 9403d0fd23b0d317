"""`diff`, `apply` and `compare --rev`."""

import os
from pathlib import Path

import pytest
from harness import assert_names, in_both_sandboxes, raising, shared_daemon
from repositories import GAIN, TOY, Repo, state_of

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument

pytestmark = shared_daemon

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
ODD = {
    ".gitattributes": "*.bat text eol=crlf\n",
    "src/con espacios ñ.sh": "one\n",
    'src/"quoted".sh': "one",
    "src/converted.bat": b"one\r\ntwo\r\n",
    "src/crlf.sh": b"one\r\n\xe9\r\n",
    "src/table.bin": b"\0\1\2",
    "src/tool.sh": "",
    "src/moved.sh": "moved\n",
    "src/kind": "a file\n",
    "model.weights": POINTER,
    os.fsdecode(b"caf\xe9.txt"): "not UTF-8\n",
}
ODD_EDITS = rf"""
    {GAIN}; cd src
    sed -i s/one/uno/ *ñ.sh *quoted* converted.bat crlf.sh
    printf '\0\3' > table.bin; chmod +x tool.sh; touch empty.sh
    mkdir new; mv moved.sh new/; rm link kind; ln -s tool.sh link; mkdir kind; echo in > kind/file
"""


def contents(folder):
    found = state_of(folder).items()
    return {
        p: (m & 0o170100, c[0] if isinstance(c, tuple) else c)
        for p, (m, c) in found
        if ".git/" not in f"{p}/"
    }


@pytest.mark.parametrize("kind", ["plain", "linked work tree", "shallow clone", "sha256"])
def test_odd_files_come_through_unharmed(lab, kind):
    repo = Repo(lab, None if kind == "sha256" else TOY | ODD, "mi código")
    if kind == "sha256":
        repo.write(TOY | ODD)
        repo.git("init", "-q", "--object-format=sha256")
    (repo.top / "src/link").symlink_to("cost.sh")
    repo.commit()
    other = lab.project / "other"
    if kind == "linked work tree":
        repo.git("worktree", "add", other)
    elif kind == "shallow clone":
        repo.git("clone", "--depth=1", repo.top.as_uri(), other)
    repo.top = other if other.exists() else repo.top
    before = contents(repo.top)

    status = repo.optimize(ODD_EDITS, "echo 1 > model.weights", no_trim=True)
    assert status["verdict"] == "gain"
    assert_names(repo.reasons()["c002"], "model.weights")
    assert os.system(f"cd '{repo.top}' && sh -e {lab.shared}/c001.sh") == 0
    expected = contents(repo.top)

    def after(*arguments):
        repo.git("reset", "-q", "--hard")
        repo.git("clean", "-qfd")
        assert contents(repo.top) == before
        repo.git(*arguments) if arguments else lab.client.apply(here=True)
        return contents(repo.top)

    assert after() == expected
    assert after("apply", Path(status["best"]["path"], "change.patch")) == expected
    assert after("checkout", branch := lab.client.apply()["branch"]) == expected
    assert repo.git("show", f"{branch}:src/converted.bat") == "uno\ntwo\n"
    repo.git("fsck", "--strict")


def test_apply_merges_with_later_work_and_a_conflict_changes_nothing(lab):
    repo = Repo(lab)
    cost = repo.top / "src/cost.sh"
    cost.write_text((original := cost.read_text()) + "# Uncommitted.\n")
    hook = repo.top / ".git/hooks/reference-transaction"
    repo.optimize(f"{GAIN}; echo EXTRA=1 > src/extra.sh")

    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    applied = lab.client.apply(branch="alone")
    hook.unlink()
    assert repo.git("show", "alone:src/cost.sh") == original.replace("100", "60")
    assert len(applied["warnings"]) == 1
    with raising(FailedPrecondition, "--branch", reason_code="branch_exists"):
        lab.client.apply(branch="alone")
    with raising(InvalidArgument, "a..b"):
        lab.client.apply(branch="a..b")

    repo.write({"src/extra.sh": "EXTRA=49\n"})
    repo.commit()
    before = state_of(repo.top)
    for here in False, True:
        with raising(FailedPrecondition, "src/extra.sh", reason_code="conflict"):
            lab.client.apply(here=here)
    assert state_of(repo.top) == before

    repo.write({"src/extra.sh": "EXTRA=50\n", "src/cost.sh": original + "# Later.\n"})
    lab.command("apply", "--here")
    assert cost.read_text() == original.replace("100", "60") + "# Later.\n"


def test_only_a_confirmed_result_is_applied_without_force(lab):
    repo = Repo(lab)
    run = repo.optimize("sed -i s/=100/=200/ src/cost.sh")["run_id"]
    with raising(FailedPrecondition, reason_code="no_change"):
        lab.client.apply(force=True)
    assert_names(lab.refusal("FAILED_PRECONDITION", "apply", "c001"), "--force")
    branch = lab.json("apply", run, "--force", "c001")["branch"]
    assert "COST=200" in repo.git("show", f"{branch}:src/cost.sh")


def test_diff_serves_any_problem_and_apply_only_a_repository(lab):
    lab.problem()
    run = lab.search(evaluations=3, settings={"greedy.drafts": 1, "greedy.ensemble": False})[
        "run_id"
    ]

    def edited(*words):
        return lab.command("diff", *words).stdout.splitlines()[-2:]

    assert edited() == edited(run) == ["-0", "+3"]
    assert edited("c003") == edited(run, "s1/c003") == ["-2", "+3"]
    assert edited("c003", "c001") == ["-3", "+1"]
    assert lab.json("diff", "c001")["files"] == ["solution.py"]
    assert_names(lab.refusal("NOT_FOUND", "diff", "c009"), "c009")
    assert_names(lab.refusal("FAILED_PRECONDITION", "apply"), "summit")


@in_both_sandboxes
def test_compare_builds_and_measures_revisions_and_leaves_the_checkout_alone(lab):
    repo = Repo(
        lab,
        {f"toy/{path}": text for path, text in TOY.items() if path != "bench.sh"}
        | {"old.sh": "MORE=10\n"},
    )
    bench = '. ./built; . ../*.sh; echo "cost: $((COST + MORE))"'
    repo.git("mv", "old.sh", "new.sh")
    repo.write({"toy/bench.sh": bench, "toy/src/cost.sh": "COST=80\n", "new.sh": "MORE=8\n"})
    repo.commit()
    repo.write({"toy/src/cost.sh": "COST=157\n"})
    before = state_of(repo.top)
    flags = (
        "--setup",
        "cp src/cost.sh set-up",
        "--build",
        "cp set-up built",
        "--bench",
        "sh bench.sh",
        "--metric",
        "cost",
    )

    def compare(*words, code=0):
        found = lab.json("compare", *words, *flags, cwd=repo.top / "toy", code=code)
        return found["verdict"], found["a"]["median"], found["b"]["median"]

    assert compare("--rev", "HEAD~", "--rev", "main") == ("better", 110, 88)
    assert compare("--rev", "HEAD~", "--fail-if-worse", 10, code=1) == ("worse", 110, 165)
    assert compare("--rev", "HEAD", "--maximize") == ("better", 88, 165)
    assert_names(lab.refusal("NOT_FOUND", "compare", "--rev", "v9", *flags, cwd=repo.top), "v9")
    failing = "compare", "--rev", "HEAD", "--bench", "true", "--build", "echo oops; exit 1"
    assert_names(lab.refusal("FAILED_PRECONDITION", *failing, cwd=repo.top), "oops")
    lab.command("compare", "--rev", "HEAD", "true", *flags, code=2)
    assert state_of(repo.top) == before
