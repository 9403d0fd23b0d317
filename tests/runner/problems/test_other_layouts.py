"""Finding another tool's files, or being told them, and what lies around them."""

import shlex

import pytest
from harness import assert_names, naming, raising, shared_daemon

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument, NotFound

pytestmark = shared_daemon

# In these problems, a program is its own score.
EVALUATOR = """
    def evaluate(path, factor=1):
        return {"combined_score": factor * float(open(path).readline())}
    def negated(path):
        return {"combined_score": -float(open(path).readline())}
"""
SHINKA = """
    import json, sys
    path, results = (sys.argv[sys.argv.index(f) + 1] for f in ("--program_path", "--results_dir"))
    score = float(open(path).readline())
    json.dump({"combined_score": score}, open(results + "/metrics.json", "w"))
    json.dump({"correct": True}, open(results + "/correct.json", "w"))
"""
SCRIPT = """
    import json, sys
    folder, output = (sys.argv[sys.argv.index(f) + 1] for f in ("--program-dir", "--output-file"))
    json.dump({"score": float(open(folder + "/initial_program.py").readline())}, open(output, "w"))
"""
MARKED = "2\n# EVOLVE-BLOCK-START\n# EVOLVE-BLOCK-END\n"


def times(factor):
    return f"evaluator: {{evaluator_args: {{factor: {factor}}}}}"


def test_files_of_other_names_and_in_subfolders(lab):
    evaluator = """
        from reading import read
        def evaluate(path, factor):
            return {"combined_score": factor * read(path) + read("data/bonus")}
    """
    files = {
        "init_program.py": "2",
        "evaluator/evaluator.py": evaluator,
        "evaluator/reading.py": "read = lambda path: float(open(path).read())",
        "evaluator/requirements.txt": "",
        "data/bonus": "1",
        "configs/a.yaml": times(10),
        "configs/data.yaml": "rows: 3",
    }
    folder = lab.folder("nested", files)
    status = lab.search(lab.writing("3"), 1, problem=folder)
    assert [each["score"] for each in lab.replicates()] == [21, 31]
    problem = lab.client.setup(status["run_id"])["problem"]
    assert (problem["requirements"], problem["levels_above"]) == ("evaluator/requirements.txt", 0)

    lab.folder("nested", {"configs/b.yaml": times(100)})
    assert naming(lab.client.dry_run(folder)["warnings"], "a.yaml", "b.yaml", "--config")
    assert lab.json("verify", folder, "--config", "configs/b.yaml")["score"] == 201
    assert lab.json("verify", folder / "configs/b.yaml")["score"] == 201


@pytest.mark.parametrize(
    "files",
    [
        {"initial.py": "2", "evaluator.py": EVALUATOR},
        {"program.txt": "2", "my_eval.py": EVALUATOR, "test_eval.py": ""},
        {"packer.py": MARKED, "best_program.py": MARKED, "evaluate.py": EVALUATOR},
        {"init_program.py": "2", "eval/evaluate.py": SHINKA},
        {"initial.py": "2", "evaluate.py": SHINKA, "evaluator.py": "", "program.py": ""},
        {"src/program.py": "2", "src/evaluator.py": SCRIPT},
    ],
    ids=" ".join,
)
def test_what_is_found_without_flags(lab, files):
    assert lab.client.verify(lab.folder("found", files))["score"] == 2


def test_what_is_unclear_is_named_by_flags(lab):
    files = {"a.py": "2", "b.py": "12", "initial.py": "", "program.py": ""}
    files |= {"eval_a.py": EVALUATOR, "eval_b.py": SHINKA, "judge.py": EVALUATOR}
    folder = lab.folder("unclear", files)
    with raising(InvalidArgument, "eval_a.py", "eval_b.py", "--evaluator"):
        lab.client.verify(folder)
    with raising(InvalidArgument, "initial.py", "program.py", "--program"):
        lab.client.verify(folder, settings={"evaluator": "eval_b.py"})
    named = {"evaluator": "eval_b.py", "program": folder / "b.py"}
    assert lab.client.verify(folder, settings=named)["score"] == 12

    flags = "--program", "unclear/a.py", "--evaluator", "judge.py:negated"
    assert lab.json("verify", "unclear", *flags)["score"] == -2
    both = folder / "a.py", folder / "b.py"
    compared = lab.json("compare", "--problem", folder, *flags, "--pairs", 2, *both)
    assert (compared["a"]["median"], compared["b"]["median"]) == (-2, -12)
    agent = "--agent-command", "echo 1 > solution.py", "--max-evaluations", 1
    assert lab.json("run", "unclear", *flags, *agent, "--follow")["best"]["score"] == -1
    suggested = lab.command("summit").stdout.rpartition("hillclimb ")[2]
    assert lab.json(*shlex.split(suggested))["score"] == -1


def test_named_files_may_lie_outside_the_folder(lab):
    lab.folder(".", {"lib/judge.py": EVALUATOR, "seeds/a.py": "3", "a.yaml": times(2)})
    folder = lab.folder("task", {"initial_program.py": "2"})
    flags = "--evaluator", "lib/judge.py", "--config", "a.yaml"
    assert lab.json("verify", folder, *flags)["score"] == 4
    assert lab.json("verify", folder, *flags, "--program", "seeds/a.py")["score"] == 6


def test_flags_that_name_nothing_usable(lab):
    folder = lab.folder("task", {"a.py": "2", "judge.py": EVALUATOR, "judge.sh": ""})
    lab.folder(".", {"a.py": "3"})
    sound = {"program": "task/a.py", "evaluator": "judge.py"}
    for kind, settings, named in [
        (NotFound, {}, ["--program", "--evaluator"]),
        (NotFound, {"evaluator": "judge.py"}, ["--program"]),
        (NotFound, sound | {"config": "c.yaml"}, ["--config", "c.yaml", folder]),
        (InvalidArgument, sound | {"program": "a.py"}, [lab.project / "a.py", folder / "a.py"]),
        (InvalidArgument, sound | {"evaluator": "judge.sh"}, ["judge.sh", "problem.yaml"]),
        (FailedPrecondition, sound | {"evaluator": "judge.py:nope"}, ["nope", "--evaluator"]),
    ]:
        with raising(kind, *named):
            lab.client.verify(folder, settings=settings)
    lab.problem()
    refusal = lab.refusal("INVALID_ARGUMENT", "verify", "toy", "--program", "a.py")
    assert_names(refusal, "--program", "problem.yaml")


SEARCHES_FOR_THE_ROOT = {
    "parents": "root = next(p for p in Path(__file__).resolve().parents if (p / {0!r}).exists())",
    "parent": "root = Path(__file__)\nwhile not (root / {0!r}).exists(): root = root.parent",
    "dirname": """
def find(folder):
    while not os.path.exists(os.path.join(folder, {0!r})):
        above = os.path.dirname(folder)
        assert above != folder
        folder = above
    return folder
root = find(__file__)""",
}
COUNTS_ITS_WAY = [
    "root = Path(__file__).parents[5]",
    "here = os.path.dirname(__file__)\nroot = os.path.join(here, '..', '../../../..')",
    "root = Path(__file__).parent\n" + "root = root.parent\n" * 5,
]


def walking(way):
    return f"""
import os, sys
from pathlib import Path
{way}
sys.path.insert(0, str(root))
from library.weights import WEIGHT
def evaluate(path):
    return {{"combined_score": WEIGHT * float(open(path).read())}}
"""


@pytest.mark.parametrize(
    "way",
    [
        *(each.format(".git") for each in SEARCHES_FOR_THE_ROOT.values()),
        SEARCHES_FOR_THE_ROOT["parents"].format("pyproject.toml"),
        *COUNTS_ITS_WAY,
    ],
    ids=range(7),
)
def test_an_evaluator_finds_the_root_of_its_repository(lab, way):
    files = {
        ".git/HEAD" if ".git" in way else "pyproject.toml": "",
        "library/weights.py": "WEIGHT = 10",
        "a/b/c/task/initial_program.py": "2",
        "a/b/c/task/evaluator/evaluator.py": walking(way),
    }
    assert lab.client.verify(lab.folder("repository", files) / "a/b/c/task")["score"] == 20


def test_the_problem_may_be_the_repository_itself(lab):
    files = {
        ".git/HEAD": "",
        "library/weights.py": "WEIGHT = 10",
        "initial_program.py": "2",
        "evaluator/evaluator.py": walking(SEARCHES_FOR_THE_ROOT["parents"].format(".git")),
    }
    verified = lab.client.verify(lab.folder("repository", files))
    assert (verified["score"], naming(verified["warnings"], "repository")) == (20, [])


def test_an_evaluator_imports_the_package_that_holds_it(lab):
    files = {
        "examples/common.py": EVALUATOR,
        "examples/one/initial_program.py": "2",
        "examples/one/evaluator.py": "from examples.common import evaluate",
    }
    assert lab.client.verify(lab.folder("repository", files) / "examples/one")["score"] == 2
