"""EVOLVE-BLOCK markers bind every way of writing a candidate, in any comment syntax."""

import pytest
from harness import assert_names, raising, shared_daemon
from scripted_model import Say

from hillclimb_client.protocol.errors import InvalidArgument

pytestmark = shared_daemon

PROGRAM = """\
(* Change only what lies between EVOLVE-BLOCK-START
   and EVOLVE-BLOCK-END. *)
let bonus = 0
(* EVOLVE-BLOCK-START *)
let x = 10
(* EVOLVE-BLOCK-END *)
"""
OUTSIDE, INSIDE = PROGRAM.replace("= 0", "= 99"), PROGRAM.replace("= 10", "= 20")
EVALUATOR = """
    import re
    def evaluate(path):
        return {"combined_score": sum(map(int, re.findall(r"= (\\d+)", open(path).read())))}
"""


@pytest.fixture
def folder(lab):
    folder = lab.folder("ocaml", {"evaluator.py": EVALUATOR})
    (folder / "initial_program.ml").write_text(PROGRAM, encoding="utf-8-sig", newline="\r\n")
    return folder


def writing(lab, *programs):
    return lab.writing(*programs).replace("solution.py", "solution.ml")


@pytest.mark.parametrize(("drafts", "operator"), [(0, "improve"), (5, "draft")])
def test_a_command(lab, folder, drafts, operator):
    agent = writing(lab, OUTSIDE, "let x = 99\n", INSIDE)
    lab.search(agent, 1, {"greedy.drafts": drafts}, problem=folder)
    verdicts = lab.verdicts()
    assert [each["score"] for each in verdicts.values()] == [10, None, None, 20]
    assert [each["failure"] for each in lab.events("attempt") if each["candidate"] == "c001"][
        -1
    ] == "bad_reply"
    assert_names(verdicts["c001"]["reason"], "EVOLVE-BLOCK", "= 99")
    assert f"Your task: {operator}" in lab.prompt(lab.client.status("latest"), "c001")
    assert [each["candidate"] for each in lab.replicates()] == ["c000", "c003"]


def test_a_direct_model(lab, model, folder):
    model.script = lambda r: Say(f"Up.\n```ocaml\n{OUTSIDE if r.number == 1 else INSIDE}```")
    settings = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1"}
    assert lab.search(None, 1, settings, problem=folder)["best"]["score"] == 20
    assert [each["failure"] for each in lab.events("attempt")] == ["bad_edit", None]


def test_a_try_is_refused_too_and_is_not_counted(lab, folder):
    agent = "sed -i 's/= 0/= 99/' solution.ml; hillclimb try; echo code $?; "
    agent += f"{writing(lab, INSIDE)}; hillclimb try"
    lab.search(agent, 1, {"budget.max_tries": 1}, problem=folder)
    log = lab.command("logs", "c001").stdout
    assert_names(log, "FAILED_PRECONDITION", "EVOLVE-BLOCK", "= 99")
    assert "code 1" in log
    assert [each["score"] for each in lab.events("replicate") if each["split"] == "try"] == [20]


def test_mutate(lab, folder):
    lab.search(None, 4, problem=folder)
    attempts = lab.events("attempt")
    assert {(each["notes"][:7], each["failure"]) for each in attempts} == {("line 5:", None)}


def test_a_docstring_that_shows_markers_binds_nothing(lab):
    shown = '"""Other tools want:\n# EVOLVE-BLOCK-START\n...\n# EVOLVE-BLOCK-END\n"""\nx = {}\n'
    folder = lab.folder("shown", {"initial_program.py": shown.format(1), "evaluator.py": EVALUATOR})
    assert lab.search(lab.writing(shown.format(2)), 1, problem=folder)["best"]["score"] == 2


def test_a_marker_without_a_partner_is_refused_in_any_file_of_the_solution(lab):
    folder = lab.problem(baseline=None, solution=["main.hs", "util.hs"])
    (folder / "main.hs").write_text("1\n")
    (folder / "util.hs").write_text("{- EVOLVE-BLOCK-START -}\n")
    with raising(InvalidArgument, "util.hs: ", "EVOLVE-BLOCK-START", "line 1"):
        lab.submit(evaluations=1)
