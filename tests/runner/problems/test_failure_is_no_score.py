"""However an evaluator reports a failure, the candidate gets no score."""

import pytest
from harness import shared_daemon

pytestmark = shared_daemon

# In these problems, a program is the expression that its evaluator returns.
OPENEVOLVE = """
    import sys
    from openevolve.evaluation_result import EvaluationResult as Result
    def score(value, **others):
        return {"combined_score": value, **others}
    def evaluate(path):
        return eval(open(path).read())
"""
CASCADE = f"""{OPENEVOLVE}
    def interrupt():
        raise KeyboardInterrupt
    def stage(number):
        return lambda path: eval(open(path).read().split(";")[number])
    evaluate_stage1, evaluate_stage2, evaluate_stage3 = map(stage, range(3))
"""
ALPHAEVOLVE = """
    import json, sys
    output = sys.argv[sys.argv.index("--output-file") + 1]
    json.dump(eval(open("initial_program.py").read()), open(output, "w"))
"""
SHINKA = """
    import json, sys
    metrics = eval(open(sys.argv[2]).read())
    verdict = {"correct": True, "error": metrics.pop("remark", None)}
    json.dump(metrics, open(sys.argv[4] + "/metrics.json", "w"))
    json.dump(verdict, open(sys.argv[4] + "/correct.json", "w"))
"""


def assert_only_sound_ones_score(lab, folder, failing, sound, higher=True):
    """The baseline scores -3, and the one sound candidate -2."""
    agent = lab.writing(*failing, sound)
    settings = {"higher_is_better": higher} if not higher else {}
    status = lab.search(agent, len(failing) + 1, settings, problem=folder)
    verdicts = list(lab.verdicts().values())
    assert [each["score"] for each in verdicts] == [-3, *[None] * len(failing), -2]
    assert {each["status"] for each in verdicts[1:-1]} == {"buggy"}
    assert {each["cause"] for each in lab.replicates()[1:-1]} == {"rejected"}
    assert status["best"]["score"] == (-2 if higher else -3)
    lab.command("verify", folder, "--solution", lab.shared / "c001", code=1)


@pytest.mark.parametrize("higher", [True, False])
def test_openevolve(lab, higher):
    folder = lab.folder("open", {"initial_program.py": "score(-3)", "evaluator.py": OPENEVOLVE})
    failing = [
        "Result(score(0), {'error': 'it crashed'})",
        "score(-1, error='it crashed')",
        "score(-99, error='it crashed')",
        "score(-float('inf'), error='it crashed')",
        "score(0, error=1.0)",
        "score(0, timeout=True)",
        "score(0, validity=0.0)",
        "Result(score(0), {'failure_stage': 'shapes'})",
        "{'error': 0.0}",
    ]
    sound = "Result(score(-2, error=2.0), {'error': '', 'stderr': 'a warning'})"
    assert_only_sound_ones_score(lab, folder, failing, sound, higher)
    assert lab.replicates()[-1]["metrics"] == {"error": 2}


def test_alphaevolve(lab):
    files = {"initial_program.py": "{'score': -3}", "evaluator.py": ALPHAEVOLVE}
    failing = [
        "{'score': 0, 'insights': [{'label': 'Runtime Error', 'text': 'it crashed'}]}",
        "{'score': -1, 'error': 'it crashed'}",
        "{'scores': [{'metric': 'm', 'score': 0}, {'metric': 'validity', 'score': 0}]}",
        "{'error': 'it crashed'}",
    ]
    sound = "{'score': -2, 'error': None, 'insights': [{'label': 'stderr', 'text': 'a warning'}]}"
    assert_only_sound_ones_score(lab, lab.folder("alpha", files), failing, sound)


def test_shinka(lab):
    files = {"initial.py": "{'combined_score': -3}", "evaluate.py": SHINKA}
    failing = [
        "{'combined_score': 0, 'error': 'no results'}",
        "{'combined_score': -1, 'public': {'error': 'it crashed'}}",
        "{'combined_score': 0, 'remark': 'it crashed'}",
        "{'combined_score': 0, 'private': {'error': 'label ' + str(6 * 70707)}}",
    ]
    sound = "{'combined_score': -2, 'public': {'error': 2}, 'plot_save_error': 'read-only'}"
    assert_only_sound_ones_score(lab, lab.folder("shinka", files), failing, sound)
    assert "424242" not in str(lab.events("replicate"))


def test_our_own_result_file(lab):
    folder = lab.problem('cp solution.py "$HILLCLIMB_RESULT"', baseline="-3")
    failing = ['{"score": 0, "error": "it crashed"}', '{"score": 0, "error": true}']
    assert_only_sound_ones_score(lab, folder, failing, '{"score": -2, "error": 2}')


def cascade(lab):
    baseline = "score(1); score(0.8); score(0.6)"
    return lab.folder("cascade", {"initial_program.py": baseline, "evaluator.py": CASCADE})


def test_a_stage_that_fails_keeps_no_earlier_score(lab):
    faults = ["1 / 0", "sys.exit(0)", "None", "{}", "score(None)", "{'error': 'it crashed'}"]
    programs = [f"score(1); {fault}; score(1)" for fault in faults]
    programs += [f"score(1); score(1); {fault}" for fault in ("1 / 0", "interrupt()", "0.9")]
    programs += ["score(1, error='it crashed'); score(1, error=None); score(1)"]
    folder = cascade(lab)
    status = lab.search(lab.writing(*programs), len(programs), problem=folder)
    assert [each["score"] for each in lab.verdicts().values()] == [0.6, *[None] * len(programs)]
    assert status["best"]["score"] == 0.6
    lab.command("verify", folder, "--solution", lab.shared / "c001", code=1)


@pytest.mark.parametrize("higher", [True, False])
def test_the_stages_that_a_candidate_did_not_reach_are_counted(lab, higher):
    many = "**{f'm{n}': n for n in range(200)}"
    programs = [
        f"score(0.4, {many}, stages_skipped=0)",
        "score(1); score(0.7)",
        "score(1); score(1); score(0.1, stages_skipped=-5)",
        "score(1); score(0.9); {'seconds': 3}",
        "{'ran': True}; {'share': 0.9}; score(0.2)",
    ]
    lab.search(lab.writing(*programs), 5, {"higher_is_better": higher}, problem=cascade(lab))
    found = [(e["score"], e["metrics"].get("stages_skipped")) for e in lab.replicates()]
    assert found == [(0.6, None), (0.4, 2), (0.7, 1), (0.1, None), (0.9, 0.5), (0.2, None)]
