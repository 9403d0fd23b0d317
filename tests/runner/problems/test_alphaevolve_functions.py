"""Evaluators written for AlphaEvolve's client: functions of a candidate's files."""

import pytest
from harness import raising, shared_daemon

from hillclimb_client.protocol.errors import InvalidArgument

pytestmark = shared_daemon

EVALUATOR = """
    import os
    from alpha_evolve import models, scoring
    from .units import UNIT

    GOAL = "worth"
    FIRST = open(os.path.join(os.path.dirname(__file__), "program.py")).read()

    def evaluate(code):
        return eval(code)

    def judge(candidate):
        [file] = candidate["content"]["files"]
        assert (file["path"], FIRST) == ("main.py", "-3")
        worth = evaluate(file["content"])
        if isinstance(worth, dict):
            return worth
        scores = [
            models.AlphaEvolveEvaluationScore(metric="size", score=UNIT),
            models.AlphaEvolveEvaluationScore(metric=GOAL, score=worth),
        ]
        hint = models.AlphaEvolveEvaluationInsight(label="hint", text=f"you said {worth}")
        return models.AlphaEvolveProgramEvaluation(
            scores=models.AlphaEvolveEvaluationScores(scores=scores),
            insights=models.AlphaEvolveEvaluationInsights(insights=[hint]),
        ).model_dump()
"""
LAUNCHER = """
    from alpha_evolve.experiment import AlphaEvolveExperiment
    from .evaluate import FIRST, GOAL, judge

    def main():
        experiment = AlphaEvolveExperiment(None, judge, 10)
        experiment.create_experiment({"problem_description": "Be worth " "more."})
        experiment.create_initial_program({
            "content": {"files": [{"path": "main.py", "content": FIRST}]},
            "evaluation": {"scores": {"scores": [{"metric": GOAL, "score": 0}]}},
        })
"""


def test_an_experiment_as_its_launch_script_describes_it(lab):
    files = {
        "README.md": "How to deploy it.",
        "src/program.py": "-3",
        "src/evaluate.py": EVALUATOR,
        "src/units.py": "UNIT = 7",
        "src/run_evolution.py": LAUNCHER,
    }
    failing = [
        *("-1e12", "scoring.finite_score(float('inf'))", "None", "1 / 0"),
        "{'scores': {'scores': []}}",
        "scoring.build_evaluation({'other': scoring.hard_penalty()})",
        "scoring.build_evaluation({GOAL: 0}, [scoring.insight('Runtime Error', 'no luck')])",
    ]
    agent = lab.writing(*failing, "scoring.soft_penalty(2)", "-2")
    folder = lab.folder("experiment", files)
    status = lab.search(agent, len(failing) + 2, {"greedy.drafts": 0}, problem=folder)

    replicates = lab.replicates()
    assert [each["score"] for each in replicates] == [-3, *[None] * len(failing), -2000, -2]
    assert {each["cause"] for each in replicates[1:-2]} == {"rejected"}
    assert (status["metric"], replicates[0]["metrics"]) == ("worth", {"size": 7})
    for expected in "Be worth more.", "hint: you said -3":
        assert expected in lab.prompt(status, "c001")


@pytest.mark.parametrize(
    "evaluator",
    [
        """
        async def judge(program):
            return {"worth": float(program.get("content", {}).get("files")[0]["content"]), "n": 9}
        """,
        """
        from .units import UNIT
        def code_of(candidate):
            return candidate["content"]["files"][0]["content"]
        def judge(candidate):
            score = {"metric": "worth", "score": UNIT * float(code_of(candidate))}
            return {"scores": {"scores": [score]}}
        """,
    ],
    ids=["asynchronous and flat", "through a helper"],
)
def test_the_function_is_found_without_a_launch_script(lab, evaluator):
    files = {"program.py": "2", "evaluator.py": evaluator, "units.py": "UNIT = 1"}
    assert lab.client.verify(lab.folder("experiment", files))["score"] == 2


def test_one_of_several_functions_must_be_named(lab):
    evaluator = "\n".join(
        f"def {name}(c): return {{'worth': {sign}float(c['content']['files'][0]['content'])}}"
        for name, sign in [("plus", "+"), ("minus", "-")]
    )
    folder = lab.folder("experiment", {"src/program.py": "2", "src/evaluate.py": evaluator})
    with raising(InvalidArgument, "minus or plus", "--evaluator FILE:FUNCTION"):
        lab.client.verify(folder)
    assert lab.json("verify", folder, "--evaluator", "src/evaluate.py:minus")["score"] == -2
