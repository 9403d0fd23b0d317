"""A user's own strategy, through the real daemon."""

import re

import pytest
from harness import (
    COUNTING_AGENT,
    ECHO_VERIFIER,
    REPOSITORY,
    assert_names,
    in_both_sandboxes,
    raising,
    shared_daemon,
)
from scripted_model import Say

from hillclimb_client import InvalidArgument, NotFound

CHAIN = """
def choose(search):
    print("It may print.")
    last = search.candidates[-1]
    told = f"Beat {last.score:g} {{{{ now }}}}."
    return {"parent": last.id, "inspirations": [search["c000"]], "instruction": told}
"""


def with_strategy(lab, source, name="mine.py"):
    lab.folder("", {name: source})
    return {"strategy": name}


@in_both_sandboxes
def test_it_names_the_parent_the_inspirations_and_an_instruction(lab, namespaces):
    lab.problem()
    status = lab.search(evaluations=3, settings=with_strategy(lab, CHAIN))
    last = lab.events("opened")[-1]
    assert (last["operator"], last["parent"], last["inspirations"]) == (
        "improve",
        "c002",
        ["s1/c000"],
    )
    assert "Beat 2 {{ now }}." in lab.prompt(status, "c003")
    assert not [each for each in lab.daemon().children(True) if "extensions" in str(each.cmdline())]


def test_the_guides_strategy_survives_a_kill_and_is_not_asked_again(lab):
    guide = (REPOSITORY / "docs/extending.md").read_text()
    source = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    assert len(source.splitlines()) <= 20
    asked = lab.shared / "asked"
    note = f"print(len(s.candidates), file=open('{asked}', 'a'))"
    noting = f"def choose(s, own=choose):\n    {note}\n    return own(s)\n"
    settings, point = with_strategy(lab, source + noting), lab.checkpoint()
    lab.problem()
    is_first_try = f"[ $HILLCLIMB_CANDIDATE = c003 ] && [ -e {lab.project}/mine.py ]"
    hold = f"if {is_first_try}; then {point.hold()}; fi"
    run = lab.submit(f"{hold}; {COUNTING_AGENT}", 60, settings)
    point.reached()
    (lab.project / "mine.py").unlink()
    lab.kill_daemon()
    assert lab.finish(run)["best"]["score"] == 60
    assert asked.read_text().split() == [str(n) for n in range(1, 61)]


@shared_daemon
def test_after_a_resume_it_is_told_of_all_earlier_candidates(lab):
    lab.problem()
    run = lab.search(evaluations=60)["run_id"]
    source = (
        "def choose(s):\n    return {'parent': s.ranked[-2], 'instruction': str(len(s.ranked))}\n"
    )
    lab.client.resume(run, settings=with_strategy(lab, source) | {"budget.max_evaluations": 61})
    lab.finish(run)
    assert [lab.events("opened")[-1][key] for key in ("parent", "instruction")] == ["c001", "61"]


@shared_daemon
def test_each_choice_sees_those_that_are_still_in_flight(lab, model):
    model.script = lambda request: Say(f"```python\n{request.number}\n```")
    lab.problem()
    source = "def choose(s):\n    return {'instruction': str(len(s.candidates))}\n"
    direct = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1", "concurrency": 6}
    lab.search(None, 12, direct | with_strategy(lab, source))
    assert [each["instruction"] for each in lab.events("opened")[1:]] == list(
        map(str, range(1, 13))
    )


@shared_daemon
def test_it_gets_no_holdout_score_and_cannot_read_the_run_or_write_outside(lab):
    held_out = '[ "$HILLCLIMB_SPLIT" != holdout ] || { echo 424242 > "$HILLCLIMB_RESULT"; exit; }'
    lab.problem(f"{held_out}; {ECHO_VERIFIER}", holdout=True)
    source = f"""
        import glob, os, pathlib
        def choose(search):
            seen = [repr(vars(each)) for each in search.candidates] + [os.environ.get("MY_API_KEY")]
            for path in glob.glob("{lab.project}/runs/*/searches/s1/journal.jsonl"):
                seen.append(os.popen(f"cat {{path}}").read())
            os.system("touch {lab.project}/written")
            pathlib.Path("{lab.shared}/seen").write_text(repr(seen))
            return {{"parent": search.best}}
    """
    lab.environment["MY_API_KEY"] = "sk-made-up-0123456789"
    assert (
        lab.search(evaluations=3, settings=with_strategy(lab, source))["best"]["holdout"] == 424242
    )
    seen = (lab.shared / "seen").read_text()
    assert "c002" in seen
    assert not re.search("424242|sk-made", seen)
    assert not (lab.project / "written").exists()


@shared_daemon
@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("return 1 / 0", ["ZeroDivisionError", 'mine.py", line 2', "return 1 / 0"]),
        ("import time; time.sleep(600)", ["extension_timeout_s", 'mine.py", line 2']),
        # Its stack is longer than what is kept of its output.
        (
            "import time; (f := lambda n: f(n - 1) if n else time.sleep(600))(80)",
            ["extension_timeout_s", 'mine.py", line 2'],
        ),
        ("return {'parent': 'c999'}", ["c999"]),
        ("return {'parnet': 'c000'}", ["parnet", "parent"]),
        ("return {'operator': 'ensemble', 'parent': 'c000'}", ["inspirations"]),
        ("search.ranked.sort()", ["read-only"]),
        ("return None", ["None"]),
    ],
)
def test_a_fault_pauses_the_run_until_the_file_is_mended(lab, body, named):
    lab.problem()
    settings = with_strategy(lab, f"def choose(search):\n    {body}\n")
    limit = {"budget.extension_timeout_s": 2 if "sleep" in body else 60}
    run = lab.submit(evaluations=1, settings=settings | limit)
    reason = lab.finish(run, "paused", reason_code="strategy_failed")["reason"]
    assert_names(reason, *named)
    assert "host.py" not in reason
    assert lab.events("attempt") == []

    with_strategy(lab, CHAIN)
    lab.client.resume(run, settings={"budget.extension_timeout_s": 60})
    assert lab.finish(run)["best"]["score"] == 1


@shared_daemon
def test_a_file_that_cannot_work_is_refused_at_submit(lab):
    lab.problem()
    with raising(NotFound, lab.project / "absent.py"):
        lab.submit(settings={"strategy": "absent.py"})
    for source, named in ("def choose(:\n", "line 1"), ("def chose(search): ...\n", "choose"):
        with raising(InvalidArgument, "mine.py", named):
            lab.submit(settings=with_strategy(lab, source))


@shared_daemon
def test_a_new_strategy_runs_as_it_is_written_and_as_windows_saves_it(lab):
    lab.problem()
    path = lab.project / "mine.py"
    assert lab.json("strategy", "new", "mine") == {"path": str(path)}
    lab.refusal("FAILED_PRECONDITION", "strategy", "new", "mine.py")
    path.write_text(path.read_text(), encoding="utf-16", newline="\r\n")
    flags = "--agent-command", lab.writing("oops", "1", "2"), "--max-evaluations", 3
    assert lab.json("run", "toy", "--strategy", "mine.py", *flags, "-f")["best"]["score"] == 2
    assert [each["operator"] for each in lab.events("opened")[1:]] == [
        "improve",
        "debug",
        "improve",
    ]
