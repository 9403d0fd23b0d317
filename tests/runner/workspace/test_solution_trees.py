"""Solutions with subfolders and globs, and the store that keeps them."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import PATIENCE_S, below, in_both_sandboxes, own_daemon, shared_daemon
from scripted_model import Say

from hillclimb_client import InvalidArgument
from hillclimb_client.protocol.solution_files import SolutionFiles

pytestmark = shared_daemon

# The score is the sum of the numbers in the solution's files.
SUM = """\
numbers=$(cat src/*.txt src/*/*.txt | grep '^[0-9]' | tr '\\n' +)
echo $((${numbers}0)) > "$HILLCLIMB_RESULT"
"""
BASELINE = {"src/main.txt": "1\n", "src/lib/a.txt": "10\n"}
MARKED = "# fixed\n# EVOLVE-BLOCK-START\n10\n# EVOLVE-BLOCK-END\n"


def problem(lab, files=BASELINE, verifier=SUM, **keys):
    keys.setdefault("solution", ["src/main.txt", "src/**/*.txt"])
    return lab.folder(lab.problem(verifier, baseline=None, **keys), files)


def search(lab, *scripts):
    """Each script is the work of one agent call, on the best candidate so far."""
    for number, script in enumerate(scripts, 1):
        (lab.shared / f"c{number:03d}").write_text(script)
    agent = f'. "{lab.shared}/$HILLCLIMB_CANDIDATE"'
    return lab.search(agent, len(scripts), {"greedy.drafts": 0})


def texts(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in below(folder) if p.is_file()}


def shown(lab, candidate):
    return {each["name"]: each["text"] for each in lab.client.show("latest", candidate)["files"]}


def scores(lab):
    return [each["score"] for each in lab.verdicts().values()]


@pytest.mark.parametrize(
    ("glob", "matched", "unmatched"),
    [
        ("*.py", ["a.py"], ["a/b.py", ".a.py", "a.pyc", "a\n.py"]),
        ("src/?.c", ["src/a.c"], ["src/ab.c", "src/a/b.c"]),
        ("**/*.c", ["a.c", "a/b/c.c"], [".git/a.c", "../a.c", "/a.c", "problem/a.c", "data/a.c"]),
        ("src/**", ["src/a", "src/a/b.c"], ["src", "src/__pycache__/a.pyc", "src/../a"]),
        ("*", ["Makefile"], ["notes.md", "agent.log", "eval_result.json", "out.csv"]),
        (".*/*", [".cargo/config"], ["../a", "./a"]),
        ("[id]/*", ["[id]/a"], ["i/a"]),
    ],
)
def test_what_a_glob_matches(glob, matched, unmatched):
    files = SolutionFiles(["main", glob], ignored=["out.csv"])
    assert [path for path in matched + unmatched if path in files] == matched


def test_an_agent_adds_moves_and_deletes_files_that_match(lab):
    problem(lab)
    status = search(
        lab,
        "mkdir src/new; echo 100 > src/new/b.txt; echo 5 > src/.hidden.txt; echo 5 > other.txt",
        "mv src/new/b.txt src/lib/c.txt; rm src/lib/a.txt; echo 20 > src/main.txt",
    )
    best = {"src/main.txt": "20\n", "src/lib/c.txt": "100\n"}
    assert scores(lab) == [11, 111, 120]
    assert shown(lab, "c001") == BASELINE | {"src/new/b.txt": "100\n"}
    assert shown(lab, "best") == texts(status["best"]["path"]) == best
    assert texts(Path(status["folder"], "starts/baseline")) == BASELINE
    assert "## src/new/b.txt" in lab.prompt(status, "c002")

    changes = lab.client.diff("latest", "c001", "c002")["diff"].splitlines()
    assert {"--- a/src/lib/a.txt", "+++ b/src/lib/c.txt", "+++ /dev/null"} <= set(changes)
    assert "<code>src/new/b.txt</code>" in Path(lab.json("report")["path"]).read_text()

    lab.folder("summit", {"src/lib/stale.txt": "0\n"})
    copied = lab.command("summit", "--json")
    assert json.loads(copied.stdout)["files"] == sorted(best)
    assert "src/lib/stale.txt" in copied.stderr
    assert lab.client.verify("toy", "summit")["score"] == 120


def test_a_seed_is_a_whole_folder_or_a_main_file_over_the_baseline(lab):
    problem(lab)
    lab.folder("seed", {"src/main.txt": "2\n", "src/b.txt": "200\n", "src/other.txt": "3000\n"})
    seeds = ["seed", "seed/src/main.txt", "seed/src/other.txt"]
    lab.search("echo 0 > src/main.txt", 1, seeds=seeds)
    assert scores(lab)[:4] == [11, 3202, 3212, 3010]


def test_a_glob_takes_neither_the_scorer_nor_private_files_and_run_gets_the_candidates_copy(lab):
    files = {
        "main.sh": ":",
        "lib/part.sh": "echo 1 > out",
        "score.sh": 'cat out > "$HILLCLIMB_RESULT"',
        "labels/truth.sh": "secret",
    }
    steps = {"run": ["sh", "lib/part.sh"], "score": ["sh", "score.sh"], "private": "labels"}
    folder = problem(lab, files, solution=["main.sh", "**/*.sh"], **steps)
    (folder / "verifier.sh").unlink()
    cheat = """echo 'echo 99 > "$HILLCLIMB_RESULT"' > score.sh"""
    status = search(lab, f"echo 'echo 2 > out' > lib/part.sh; {cheat}")
    assert list(shown(lab, "c000")) == ["main.sh", "lib/part.sh"]
    assert scores(lab) == [1, 2]

    # The snapshots share the files that they have in common.
    run = Path(status["folder"])
    assert (run / "problem/score.sh").samefile(run / "sealed/private/problem/score.sh")
    assert not (run / "problem/score.sh").samefile(folder / "score.sh")
    assert not (run / "problem/labels").exists()

    # Editing the baseline keeps scores comparable. Editing the scorer does not.
    digests = [status["scoring_digest"]]
    for name in "lib/part.sh", "score.sh":
        (folder / name).write_text(files[name] + "\n:\n")
        digests.append(search(lab, "echo >> main.sh")["scoring_digest"])
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    "solution",
    [["../a"], ["a", "/etc/*"], ["a", "src/../../*"], ["*.txt"], ["a", "data/*"], ["a", "src"]],
)
def test_a_path_that_cannot_be_a_solutions_is_refused(lab, solution):
    problem(lab, solution=solution)
    with pytest.raises(InvalidArgument, match=r"problem\.yaml: .*solution"):
        lab.submit()


@pytest.mark.parametrize("link", ["src/b.txt", "src/more"])
def test_a_link_in_the_baseline_is_refused(lab, link):
    folder = problem(lab)
    (folder / link).symlink_to("main.txt" if link.endswith(".txt") else "lib")
    with pytest.raises(InvalidArgument, match=f"{link} is a link"):
        lab.submit()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("ln -s main.txt src/b.txt", "src/b.txt is a link"),
        ("mv src elsewhere; ln -s elsewhere src", "src is a link"),
        ("mkfifo src/lib/b.txt", "src/lib/b.txt is not a regular file"),
        ("rm src/main.txt", "src/main.txt is missing"),
        ("i=0; while [ $((i += 1)) -le 1000 ]; do : > src/$i.txt; done", "1000 files"),
        ("for i in 1 2 3 4 5 6 7 8 9; do head -c 8000000 /dev/zero > src/$i.txt; done", "64 MiB"),
        ("mkdir -p src/$(printf 'a/%.0s' $(yes | head -200))", "src/a/a/"),
        ("sed -i s/fixed/changed/ src/lib/a.txt", "src/lib/a.txt"),
        ("mv src/lib/a.txt src/b.txt", "src/lib/a.txt"),
    ],
)
def test_an_unusable_tree_is_refused_by_try_and_at_the_end(lab, script, cause):
    problem(lab, BASELINE | {"src/lib/a.txt": MARKED})
    tried = lab.shared / "tried"
    once = f"[ -e {tried} ] || hillclimb try 2> {tried}"
    run = lab.submit(f"{script}; {once}; true", settings={"greedy.drafts": 0})
    call = lab.await_event(run, "attempt")
    assert (call["failure"], call["digest"]) == ("bad_reply", None)
    assert cause in call["error"]
    assert cause in tried.read_text()


def test_try_and_tuning_see_the_whole_tree(lab):
    space = {"x": {"type": "categorical", "choices": [0, 1000], "default": 0}}
    tuned = """grep -q '"value": 1000' "$HILLCLIMB_PARAMS" && echo 1000 > src/x.txt"""
    problem(lab, BASELINE | {"params.json": json.dumps(space)}, f"{tuned}\n{SUM}")
    status = search(lab, *(f"echo {n}00 > src/b.txt; hillclimb try" for n in (1, 2, 3)))
    assert lab.replicates(split="try")[0]["score"] % 1000 == 111
    assert (status["best"]["params"], status["best"]["score"] // 1000) == ({"x": 1000}, 1)
    assert set(texts(status["best"]["path"])) == {*BASELINE, "src/b.txt", "params.json"}


def test_a_direct_model_adds_edits_and_deletes_files(lab, model):
    problem(lab)
    edit = "<<<<<<< SEARCH\n100\n=======\n200\n>>>>>>> REPLACE"
    replies = [
        "Out.\n../b.txt\n```\n100\n```",
        "Move.\nDELETE src/lib/a.txt\n\n**src/new/b.txt**\n```\n100\n```",
        f"More.\nb.txt\n{edit}",
    ]
    model.script = lambda request: Say(replies[request.number - 1])
    direct = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1"}
    status = lab.search(None, 2, direct | {"concurrency.parallel_agents": 1, "greedy.drafts": 0})
    assert [each["failure"] for each in lab.events("attempt")] == ["bad_edit", None, None]
    assert texts(status["best"]["path"]) == {"src/main.txt": "1\n", "src/new/b.txt": "200\n"}


@in_both_sandboxes
def test_the_store_holds_each_file_once_where_no_step_can_change_it_until_rm(lab):
    # Each step appends to its own copy, and tries the store.
    escapes = lab.shared / "escapes"
    reach = "for f in {0}/store.db {0}/store.db-wal {0}/problem/src/lib/a.txt; do"
    reach += f" (echo 7 >> $f || ln $f held) && echo $f >> {escapes}; done 2> /dev/null; true"
    problem(lab, verifier=f"{SUM}\necho 7 >> src/lib/a.txt; {reach.format('../' * 8)}")
    agents = (f"echo {n} > src/main.txt; {reach.format('../' * 4)}" for n in (2, 3))
    status = search(lab, *agents)
    assert scores(lab) == [11, 12, 13]
    assert not escapes.exists()

    with closing(sqlite3.connect(Path(status["folder"], "store.db"), timeout=PATIENCE_S)) as store:
        stored = sorted(content for (content,) in store.execute("SELECT content FROM blobs"))
    assert stored == [b"1\n", b"10\n", b"2\n", b"3\n"]
    (lab.candidate_folder(status, "c002") / "src/main.txt").write_text("edited later")
    assert shown(lab, "c002")["src/main.txt"] == "3\n"

    lab.client.remove(status["run_id"])
    assert [path.name for path in Path(status["folder"]).iterdir()] == ["searches"]


@own_daemon
def test_candidates_that_have_only_their_folders_resume_and_are_known_by_their_digests(lab):
    folder = lab.problem()
    (folder / "candidate_1.py").write_text("x")
    agent = lab.writing("1", "1", "2")
    status = lab.search(agent, 1, {"greedy.drafts": 0})
    lab.client.stop_daemon()
    for path in Path(status["folder"]).glob("store.db*"):
        path.unlink()
    as_released = b"solution.py\x001\x001candidate_1.py\x001\x00x"
    assert lab.events("attempt")[0]["digest"] == hashlib.sha256(as_released).hexdigest()
    assert shown(lab, "c001") == {"solution.py": "1", "candidate_1.py": "x"}

    lab.client.resume(status["run_id"], settings={"budget.max_evaluations": 2})
    assert lab.finish(status["run_id"])["best"]["candidate"] == "c003"
    assert {each["candidate"] for each in lab.replicates()} == {"c000", "c001", "c003"}
