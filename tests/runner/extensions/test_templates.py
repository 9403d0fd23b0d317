"""A user's own prompt templates, through the real daemon."""

import pytest
from harness import COUNTING_AGENT, assert_names, naming, raising, shared_daemon
from repositories import Repo, by_model, edit
from scripted_model import Say
from scripted_search import Climb

from hillclimb_client import InvalidArgument, NotFound
from hillclimbd.daemon.search.prompts import prompt_data
from hillclimbd.model.problem import ProblemText
from hillclimbd.model.prompt_templates.variables import ATTEMPT
from hillclimbd.model.routes import Route

pytestmark = shared_daemon

SETTINGS = {"prompts": "prompts", "greedy.drafts": 0}


def test_copies_of_ours_give_the_same_prompts(lab):
    lab.problem('cat solution.py > "$HILLCLIMB_RESULT"')
    assert "opening.j2" in lab.json("prompt", "get")["files"]
    alone = {"learning.inherit": False, "greedy.drafts": 0, "require": "score <= 9"}
    ours, copied = (lab.search(evaluations=2, settings=alone | own) for own in ({}, SETTINGS))
    first, second = (
        [line for line in lab.prompt(each, "c002").split("\n") if not line.startswith("It took")]
        for each in (ours, copied)
    )
    assert first == second

    (lab.project / "prompts/rules.j2").write_text("Mine.")
    assert lab.json("prompt", "get")["files"] == []
    assert (lab.project / "prompts/rules.j2").read_text() == "Mine."


def test_one_is_replaced_and_the_others_stay(lab):
    lab.problem()
    summary = (
        "{% include 'mine.j2' %}{% for k, v in candidate.metrics.items() %}{{ k }}{% endfor %}"
    )
    lab.folder("prompts", {"summary.j2": summary, "mine.j2": "<{{ candidate.id }} é>"})
    prompt = lab.prompt(lab.search(evaluations=1, settings=SETTINGS), "c001")
    assert_names(prompt, "# Parent\n\n<c000 é>", "# Rules")


def test_a_repositorys_review_takes_the_users_template(lab, model):
    change = edit("src/cost.sh", "COST=100", "COST=60")
    model.script = lambda request: change if request.number == 1 else Say("VERDICT: honest")
    lab.folder("prompts", {"review.j2": "Be strict about {{ repository.bench }}."})
    Repo(lab).optimize(settings=by_model(lab, model, prompts="prompts"))
    assert "Be strict about sh bench.sh." in str(model.requests[1].body)


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        (
            "opening.j2",
            "\n{% if pivot %}{{ problme }}{% endif %}",
            ["line 2", "problme", "problem"],
        ),
        ("opening.j2", "{{ problem.descripton | upper }}", ["descripton", "description"]),
        ("rules.j2", "{% for each in best %}{{ each.holdout }}{% endfor %}", ["holdout"]),
        ("rules.j2", "{{ hints | joyn }}", ["joyn"]),
        ("rules.j2", "{{ best.score }}", ["[0].score"]),
        ("rules.j2", "{{ hints is emtpy }}", ["emtpy"]),
        ("rules.j2", "{% if %}", ["line 1"]),
        ("rules.j2", "{% include 'absent.j2' %}", ["absent.j2"]),
        ("review.j2", "{{ lessons }}", ["lessons"]),
        ("openning.j2", "Hello", ["opening.j2"]),
        ("diff_user.txt", "{fitness}", ["fitness_score"]),
    ],
)
def test_what_no_prompt_has_is_refused_at_submit(lab, name, text, named):
    lab.problem()
    (lab.folder("prompts", {name: ""}) / name).write_text(text)
    with raising(InvalidArgument, name, *named):
        lab.submit(settings=SETTINGS)


def test_no_sound_template_is_refused(lab):
    lab.problem()
    parts = [
        "{% set tone = 'calm' %}{% include 'tone.j2' %}",
        "{% for parent in best %}{% endfor %}{{ parent.failed }}",
        "{% macro a() %}{{ b() }}{% endmacro %}{% macro b() %}b{% endmacro %}{{ a() }}",
        "{% include operator ~ '.j2' %}",
        "{% include 'absent.j2' ignore missing %}{% include ['absent.j2', 'improve.j2'] %}",
        "{{ odd is defined }}-{{ problem.odd | default('even') }}",
    ]
    files = {"rules.j2": "/".join(parts), "tone.j2": "{{ tone }}", "improve.j2": "i"}
    lab.folder("prompts", files)
    prompt = lab.prompt(lab.search(evaluations=1, settings=SETTINGS), "c001")
    assert "calm/False/b/i/i/False-even" in "".join(prompt.split())


def test_a_missing_folder_is_refused(lab):
    lab.problem()
    with raising(NotFound, lab.project / "prompts"):
        lab.submit(settings=SETTINGS)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("{{ repository.bench }}", 'rules.j2", line 1'),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ 9 ** (9 ** 12) }}", "extension_timeout_s"),
    ],
)
def test_one_that_fails_as_it_runs_pauses_the_run(lab, text, named):
    lab.problem()
    lab.folder("prompts", {"rules.j2": text})
    limit = {"budget.extension_timeout_s": 2 if "**" in text else 60}
    run = lab.submit(evaluations=1, settings=SETTINGS | limit)
    assert_names(lab.finish(run, "paused", reason_code="template_failed")["reason"], named)


def test_openevolves_template_folder_and_features_carry_over(lab):
    config = "prompt: {template_dir: mine}\ndatabase: {feature_dimensions: [complexity, diversity]}"
    files = {
        "initial_program.py": "0\n",
        "evaluator.py": "def evaluate(p):\n    return {'score': int(open(p).read())}\n",
        "config.yaml": config,
        "mine/system_message.txt": "You are a packer.",
        "mine/diff_user.txt": "{metrics} in {language}; {{braces}} {{% é\n{evolution_history}",
        "mine/top_program.txt": "{score}",
    }
    settings = {"agent_command": COUNTING_AGENT, "budget.max_evaluations": 4}
    started = lab.client.submit(lab.folder("theirs", files), settings)
    assert naming(started["warnings"], "top_program.txt")
    assert naming(started["warnings"], "diversity")
    status = lab.finish(started["run_id"])
    assert list(status["best"]["metrics"]) == ["code_bytes"]
    prompt = lab.prompt(status, "c004")
    assert prompt.startswith("You are a packer.")
    assert_names(prompt, " in python; {braces} {% é\n", "# Best so far", "# Your files")


def test_the_declared_variables_are_those_that_a_prompt_gets():
    def check(shape, value):
        if isinstance(shape, dict) and value:
            assert shape.keys() == value.keys()
            for key in shape:
                check(shape[key], value[key])
        for each in value if isinstance(shape, list) else ():
            check(shape[0], each)

    goals = {"limits": [{"name": "kb", "comparison": "<=", "bound": 9}]}
    goals["objectives"] = [{"name": "wall_s", "higher_is_better": False}]
    climb = Climb(problem=goals, greedy={"drafts": 0})
    climb.play(1, 2, metrics={"kb": 1})
    candidate = climb.tree.candidates[climb.start()[0]]
    data = prompt_data(climb.state, ProblemText(description=""), candidate, Route(agent="command"))
    assert all(data[key] for key in ("parent", "best", "lessons", "require", "objectives"))
    check(ATTEMPT, data)
