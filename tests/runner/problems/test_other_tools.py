"""Problems written to the contracts of OpenEvolve, AlphaEvolve and ShinkaEvolve, as they stand."""

from pathlib import Path

import pytest
from harness import assert_names, naming, raising, shared_daemon
from scripted_model import Say

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument

pytestmark = shared_daemon

PROGRAM = """
# EVOLVE-BLOCK-START
GUESS = {}
# EVOLVE-BLOCK-END
def guess(seed=0):
    return GUESS
"""
LOAD = """
import runpy
def load(path):
    return runpy.run_path(str(path))["guess"]()
"""


def programs(lab, *guesses):
    return lab.writing(*(PROGRAM.format(guess).lstrip("\n") for guess in guesses))


def outcomes(lab):
    return [each["error"] or each["score"] for each in lab.replicates()]


def score_of(lab, folder, guess=None, **settings):
    solution = (
        None if guess is None else lab.folder("tried", {"a.py": PROGRAM.format(guess)}) / "a.py"
    )
    return lab.client.verify(str(folder), solution and str(solution), settings=settings)["score"]


def openevolve(lab, evaluator, **others):
    files = {
        "initial_program.py": PROGRAM.format(0.3),
        "helper.py": LOAD,
        "evaluator.py": evaluator,
    }
    return lab.folder("open évolve", files | {k.replace("_", "."): v for k, v in others.items()})


def test_openevolve_with_its_models_and_artifacts(lab, model):
    evaluator = """
        import threading, time
        from pathlib import Path
        from helper import load
        from openevolve.evaluation_result import EvaluationResult

        def evaluate(program_path):
            threading.Thread(target=time.sleep, args=[600]).start()
            Path(__file__).with_name("cache").write_text(open("weight.txt").read())
            guess = load(program_path)
            metrics = {"combined_score": guess * int(open("cache").read()), "size": 900, "ok": True}
            return EvaluationResult(metrics, artifacts={"hint": f"{guess} is low".encode()})
    """
    config = f"""
        max_iterations: 3
        checkpoint_interval: 10
        llm:
          api_base: {model.url}/v1
          api_key: ${{MY_KEY}}
          models: [{{name: small, weight: 2}}, {{name: large, weight: 1}}]
          temperature: 0.7
          max_tokens: 1e3
        prompt: {{system_message: You tune guesses.}}
        evaluator: {{timeout: 50, parallel_evaluations: 1}}
    """
    folder = openevolve(lab, evaluator, config_yaml=config, weight_txt="10")
    lab.environment["MY_KEY"] = "sk-made-up-key-0123456789"
    model.script = lambda r: Say(f"Up.\n```python\n{PROGRAM.format(r.number)}```")
    lab.folder(".", {"hillclimb.yaml": "greedy: {drafts: 0}"})

    status = lab.json("submit", folder, "--base-url", f"{model.url}/v1", "--follow")
    assert outcomes(lab) == [3, 10, 20, 30]
    assert {request.key for request in model.requests} == {lab.environment["MY_KEY"]}
    assert status["metric"] == "combined_score"
    assert naming(status["warnings"], f"{folder}/config.yaml", ": checkpoint_interval.")
    assert [each["model"] for each in lab.events("attempt")] == ["small", "large", "small"]
    body = model.requests[0].body
    assert (body["temperature"], body["max_tokens"]) == (0.7, 1000)
    for expected in "You tune guesses.", "hint: 0.3 is low", "size = 900", "longer than 50s":
        assert expected in lab.prompt(status, "c001")
    assert "GUESS = 3" in Path(status["best"]["path"], "solution.py").read_text()
    assert not (folder / "cache").exists()


def test_openevolve_stages(lab):
    evaluator = """
        from helper import load
        def evaluate(path):
            return {"combined_score": 100}
        def evaluate_stage1(path):
            if load(path) < 0:
                return {"combined_score": 0.0, "error": "negative"}
            return {"combined_score": 1 / (1 / load(path))} if load(path) != 0.1 else {"runs": 0}
        def evaluate_stage2(path):
            assert load(path) != 0.625
            return {"combined_score": load(path) + 0.125}
        def evaluate_stage3(path):
            return {"combined_score": load(path) + 10}
    """
    folder = openevolve(lab, evaluator)
    lab.search(programs(lab, 0.5, 0.625, 0.75, -1, 0, 0.1), 6, problem=folder)
    assert outcomes(lab) == [
        *(pytest.approx(0.3), 0.625, "stage 2 raised AssertionError()", 10.75),
        "the evaluator says: negative",
        "stage 1 raised ZeroDivisionError('division by zero')",
        "it did not reach 0.5, which stage 2 requires",
    ]
    assert "report: cascade: it did not reach 0.5" in lab.command("verify", folder).stdout
    assert score_of(lab, folder, higher_is_better=False) == pytest.approx(0.3)
    openevolve(lab, evaluator, config_yaml="evaluator: {cascade_thresholds: [0.1, 0.2]}")
    assert score_of(lab, folder) == 10.3
    openevolve(lab, evaluator, config_yaml="evaluator: {cascade_evaluation: no}")
    assert score_of(lab, folder) == 100


def test_openevolve_metrics_are_never_averaged_and_no_key_is_stored(lab):
    evaluator = "from helper import load\nevaluate = lambda p: {'loss': load(p), 'speed': 9}"
    key = "sk-written-out-0123456789"
    folder = openevolve(lab, evaluator, config_yaml=f"llm: {{api_key: {key}}}")
    assert "--set metric=NAME" in lab.command("submit", folder, code=1).stderr
    with raising(FailedPrecondition, "los,", "loss, speed", "--set metric=NAME"):
        score_of(lab, folder, metric="los")

    peek = f'cat "{folder}/config.yaml" problem/config.yaml > notes.md; {programs(lab, 0.2, 0.4)}'
    settings = {"metric": "loss", "higher_is_better": "false", "evaluation.n_replicates": 2}
    status = lab.search(peek, 2, settings, problem=folder)
    assert (status["metric"], status["best"]["score"]) == ("loss", 0.2)
    assert len(lab.replicates()) == 6
    assert lab.files_holding(key) == [folder / "config.yaml"]
    assert "--set metric=loss --set higher_is_better=false" in lab.command("summit").stdout


@pytest.mark.parametrize(
    ("returned", "metric"),
    [
        ("{'seconds': 9, 'score': load(path)}  # Not a combined_score.", "score"),
        ("EvaluationResult(dict(seconds=9, score=load(path)))", "score"),
        ("EvaluationResult(metrics={'accuracy': load(path)})", "accuracy"),
        ("{'score': 9, 'combined_score': load(path)}", "combined_score"),
    ],
)
def test_openevolve_without_a_combined_score(lab, returned, metric):
    imports = "from helper import load\nfrom openevolve.evaluation_result import EvaluationResult"
    folder = openevolve(lab, f"{imports}\ndef evaluate(path): return {returned}")
    verified = lab.client.verify(folder)
    assert (verified["metric"], verified["score"]) == (metric, 0.3)


def test_openevolve_gives_each_stage_the_time_limit(lab):
    evaluator = """
        import signal
        from helper import load
        def evaluate_stage1(path):
            return {"combined_score": 1}
        def evaluate_stage2(path):
            if load(path) < 0:
                signal.pause()
            return {"combined_score": load(path)}
    """
    folder = openevolve(lab, evaluator, config_yaml="evaluator: {timeout: 20m}")
    planned = lab.client.dry_run(folder)
    limits = planned["problem"]["time_limit_s"], planned["settings"]["budget"]["exec_timeout_s"]
    assert limits == (2400, 2400)

    openevolve(lab, evaluator, config_yaml="evaluator: {timeout: 3}")
    lab.search(programs(lab, -1), 1, problem=folder)
    baseline, stuck = lab.replicates()
    assert (baseline["score"], stuck["cause"]) == (0.3, "timeout")
    assert_names(stuck["error"], "stage 2", "3s")


@pytest.mark.parametrize(
    ("llm", "agent", "named"),
    [
        ("provider: copilot_cli", "mutate", ["copilot_cli", "--agent"]),
        ("provider: claude_code", "claude-code", ["`claude`"]),
        ("provider: codex_app_server", "codex", ["`codex`"]),
        ("provider: another", "openai", ["OPENAI_API_KEY"]),
        ("api_key: '${MY_KEY}'", "openai", ["MY_KEY"]),
    ],
)
def test_verify_and_a_dry_run_need_no_agent_and_no_key(lab, llm, agent, named):
    evaluator = "from helper import load\nevaluate = lambda path: {'combined_score': load(path)}"
    folder = openevolve(lab, evaluator, config_yaml=f"llm: {{{llm}, models: [{{name: m}}]}}")
    assert score_of(lab, folder) == 0.3
    planned = lab.json("run", folder, "--dry-run")
    assert (planned["settings"]["agent"], planned["payers"]) == (agent, [])
    assert naming(planned["warnings"], *named)
    if agent != "mutate":
        assert planned["settings"]["budget"]["total_s"] is None
        assert_names(lab.refusal("FAILED_PRECONDITION", "run", folder), *named)


def test_verify_does_not_check_the_models_server(lab):
    evaluator = "evaluate = lambda path: {'combined_score': 1}"
    folder = openevolve(lab, evaluator, config_yaml="llm: {api_base: FILL IN, primary_model: m}")
    assert score_of(lab, folder) == 1
    with raising(InvalidArgument, "config.yaml", "base_url"):
        lab.client.submit(folder)


def test_no_entry_of_a_suite_starts_while_one_lacks_its_key(lab):
    lab.problem()
    lab.folder(".", {"suite.yaml": "problems: [toy, {target: toy, agent: openai, model: m}]"})
    assert len(lab.json("run", "suite.yaml", "--dry-run")["runs"]) == 2
    assert_names(lab.refusal("FAILED_PRECONDITION", "run", "suite.yaml"), "OPENAI_API_KEY")
    assert lab.client.runs() == []


def test_openevolve_inside_a_larger_repository(lab):
    evaluator = """
        import subprocess, sys
        from pathlib import Path
        sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
        from common.scoring import load

        def evaluate(path, factor=1):
            Path("results/out").write_text(Path("../../data/weight").read_text())
            runtime = subprocess.check_output(["python", "-c", "import sys; print(sys.prefix)"])
            assert runtime.decode().strip() == sys.prefix
            return {"combined_score": load(path) * factor * float(open("results/out").read())}
    """
    files = {
        "data/weight": "10",
        "examples/common/scoring.py": LOAD,
        "examples/one/initial_program.py": PROGRAM.format(2),
        "examples/one/evaluator.py": evaluator,
        "examples/one/results/.keep": "",
        "examples/one/config_2.yaml": "evaluator: {evaluator_args: {factor: 3}, timeout: 2h}",
        **{f"examples/one/old/{number}": "" for number in range(250)},
    }
    folder = lab.folder("repository", files) / "examples/one"
    verified = lab.client.verify(folder)
    assert verified["score"] == 60
    assert "seems to use files outside" in verified["warnings"][0]
    assert score_of(lab, folder / "config_2.yaml") == 60
    assert "within 2h" in lab.command("run", folder / "config_2.yaml", "--dry-run").stdout


def test_openevolve_in_another_language(lab):
    evaluator = """
        import subprocess
        def evaluate(path):
            assert path.endswith(".sh")
            return {"combined_score": float(subprocess.check_output(["sh", path]))}
    """
    files = {"initial_program.sh": "SIZE=40 # 7\necho $SIZE\n", "evaluator.py": evaluator}
    folder = lab.folder("shell", files)
    lab.search(None, 4, problem=folder)
    assert len(set(outcomes(lab))) == 5
    assert all(each["notes"].startswith("SIZE: ") for each in lab.events("attempt"))
    (folder / "initial_program.c").touch()
    with raising(InvalidArgument, "initial_program.c", "initial_program.sh"):
        score_of(lab, folder)


ALPHA_EVALUATOR = """
    import argparse, json, os, sys
    from helper import load
    parser = argparse.ArgumentParser()
    parser.add_argument("--output-file", required=True)
    parser.add_argument("{flag}", dest="where", required=True)
    arguments = parser.parse_args()
    guess = load({path})
    insights = [{{"label": "hint", "text": f"you said {{guess}}"}}]
    with open(arguments.output_file, "w") as file:
        json.dump({{{result}, "insights": insights}}, file)
    sys.exit(guess == 4)
"""


@pytest.mark.parametrize(
    ("flag", "path", "result"),
    [
        ("--program-dir", "os.path.join(arguments.where, 'initial_program.py')", '"score": guess'),
        (
            "--input-program-file",
            "arguments.where",
            '"scores": [{"metric": "m", "score": guess}, {"metric": "other", "score": 99}]',
        ),
    ],
)
def test_alphaevolve(lab, flag, path, result):
    files = {
        "initial_program.py": PROGRAM.format(-3),
        "helper.py": LOAD,
        "evaluator.py": ALPHA_EVALUATOR.format(flag=flag, path=path, result=result),
        "problem_description.md": "Guess high.",
    }
    folder = lab.folder("alpha", files)
    lab.folder(".", {"hillclimb.yaml": "concurrency: 2\nmax_programs: 5\nmax_duration: 24h"})
    status = lab.search(programs(lab, None, -1e12, "1 / 0", 4), problem=folder)

    assert (status["max_evaluations"], status["budget_s"]) == (4, 86400)
    assert status["searches"][0]["parallel_agents"] == 2
    verdicts = {name: each["reason"] or each["score"] for name, each in lab.verdicts().items()}
    assert verdicts == {
        "c000": -3,
        "c001": "the evaluator gave it no score (hint: you said None)",
        "c002": "the evaluator gave it no score (hint: you said -1000000000000.0)",
        "c003": "evaluator.py exited with code 1",
        "c004": 4,
    }
    assert "Guess high." in lab.prompt(status, "c001")
    assert "hint: you said None" in lab.prompt(status, "c003") + lab.prompt(status, "c004")


SHINKA_ARGUMENTS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--program_path")
parser.add_argument("--results_dir")
arguments = parser.parse_args()
"""
WITH_THE_WRAPPER = """
from shinka.core import run_shinka_eval
def aggregate(results):
    return {
        "combined_score": sum(results),
        "public": {"runs": len(results), "mood": "fine"},
        "private": {"hidden": 424242.5},
        "text_feedback": "Aim higher.",
    }
print(run_shinka_eval(
    arguments.program_path, arguments.results_dir, "guess", num_runs=3, run_workers=2,
    validate_fn=lambda guess: (guess < 50, "over 50"), aggregate_metrics_fn=aggregate,
))
"""
BY_HAND = """
import json, sys
from helper import load
guess = load(arguments.program_path)
metrics = {"combined_score": 3 * guess, "public": {"runs": 3, "mood": "fine"}}
metrics |= {"private": {"hidden": 424242.5}, "text_feedback": "Aim higher."}
print(metrics, file=sys.stderr)
json.dump(metrics, open(arguments.results_dir + "/metrics.json", "w"))
verdict = {"correct": guess < 50, "error": "over 50"}
json.dump(verdict, open(arguments.results_dir + "/correct.json", "w", encoding="utf-16"))
"""


@pytest.mark.parametrize("evaluator", [WITH_THE_WRAPPER, BY_HAND], ids=["wrapper", "by hand"])
def test_shinka(lab, evaluator):
    files = {
        "initial.py": PROGRAM.format(1),
        "helper.py": LOAD,
        "evaluate.py": SHINKA_ARGUMENTS + evaluator,
        "shinka_small.yaml": "evo_config: {task_sys_msg: You guess., num_generations: 5}",
    }
    agent = f"{programs(lab, 60, '1 / 0', 2, 3)}; hillclimb try > tried.txt; true"
    status = lab.search(agent, 4, {"greedy.drafts": 0}, problem=lab.folder("shinka", files))

    verdicts = lab.verdicts()
    assert [each["score"] for each in verdicts.values()] == [3, None, None, 6, 9]
    assert "over 50" in verdicts["c001"]["reason"]
    assert "ZeroDivisionError" in lab.prompt(status, "c003")
    for expected in "You guess.", "feedback: Aim higher.", "runs = 3", "mood: fine":
        assert expected in lab.prompt(status, "c001")
    seen_by_agents = lab.project.glob("runs/*/searches/s1/candidates/*/*.*")
    assert not set(seen_by_agents) & set(lab.files_holding("424242"))
    assert "Aim higher." in (lab.candidate_folder(status, "c004") / "tried.txt").read_text()
    assert "424242" in Path(status["best"]["path"], "metrics.json").read_text()


def test_a_shinka_program_is_not_a_module_that_workers_would_have_to_import(lab):
    # This is how joblib hands a function to its workers.
    program = """
        import cloudpickle, subprocess, sys
        def square(number):
            return number * number
        def guess(seed):
            worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(seed))"
            command = [sys.executable, "-c", f"seed = {seed}; {worker}"]
            return int(subprocess.check_output(command, input=cloudpickle.dumps(square)))
    """
    files = {"initial.py": program, "evaluate.py": SHINKA_ARGUMENTS + WITH_THE_WRAPPER}
    assert score_of(lab, lab.folder("shinka", files)) == 1 + 4 + 9


@pytest.mark.parametrize(
    "script",
    [
        "TASK = 'Pack 26 circles.'\nEvolutionConfig(task_sys_msg=TASK)",
        "def main(): config['evo_config']['task_sys_msg'] = ('Pack 26 ' 'circles.').strip()",
        "N = 26\ntask_sys_msg = f'Pack {N}'\ntask_sys_msg += ' circles.'",
        "dict(task_sys_msg=dedent(' '.join(['Pack {n}'.format(n=26), 'circles.'])))",
        "PATH = HERE / 'prompts' / 'task.md'\nsettings = {'task_sys_msg': PATH.read_text()}",
        "with open('prompts/task.md') as file: EvolutionConfig(task_sys_msg=file.read())",
        "from texts import PACK\nEvolutionConfig(task_sys_msg=PACK)",
    ],
    ids=["name", "key", "parts", "calls", "path", "open", "import"],
)
def test_shinkas_task_is_read_from_its_launch_script(lab, script):
    files = {
        "initial.py": PROGRAM.format(1),
        "evaluate.py": SHINKA_ARGUMENTS + WITH_THE_WRAPPER,
        "run_evo.py": script,
        "README.md": "How to install it.",
        "prompts/task.md": "Pack 26 circles.",
        "texts.py": "PACK = 'Pack 26 circles.'",
    }
    status = lab.search(programs(lab, 2), 1, problem=lab.folder("shinka", files))
    assert lab.client.setup(status["run_id"])["description"] == "Pack 26 circles."


@pytest.mark.parametrize("task", ["make_task()", "open('../outside.md').read()", "LOOP"])
def test_a_task_that_cannot_be_read_draws_a_warning(lab, task):
    script = f"""
        LOOP = LOOP + LOOP
        EvolutionConfig(task_sys_msg={task})
        LocalJobConfig(extra_cmd_args={{"bonus": 5}})
    """
    evaluator = SHINKA_ARGUMENTS.replace(
        "arguments =", "parser.add_argument('--bonus')\narguments ="
    )
    evaluator += WITH_THE_WRAPPER.replace("sum(results)", "sum(results) + int(arguments.bonus)")
    files = {"initial.py": PROGRAM.format(1), "evaluate.py": evaluator, "launch.py": script}
    lab.folder(".", {"outside.md": "Not the problem's."})
    verified = lab.client.verify(lab.folder("shinka", files))
    assert verified["score"] == 8
    assert naming(verified["warnings"], "launch.py", "task_sys_msg", "description.md")
