"""Direct models, through the official SDKs, against a scripted server."""

import os
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from direct_models import KEY, both_sdks, edit, failures, in_turn, program, submit
from harness import (
    COUNTING_AGENT,
    ECHO_VERIFIER,
    PATIENCE_S,
    PYTHON_VERIFIER,
    assert_names,
    below,
    naming,
    own_daemon,
    raising,
    shared_daemon,
    until,
)
from scripted_model import (
    Blocks,
    Cut,
    Drip,
    Fail,
    Hang,
    RedactedThinking,
    Say,
    Thinking,
    UsageWindow,
)

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.daemon.host.accounts import user_name

pytestmark = shared_daemon


@pytest.fixture(autouse=True)
def toy(lab):
    lab.problem()
    lab.environment |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}


@both_sdks
def test_a_search_with_its_tokens_dollars_and_no_key_left(lab, model, agent):
    del lab.environment[variable := f"{agent.upper()}_API_KEY"]
    (lab.root / "user/.config/hillclimb/.env").write_text(f'\ufeffexport {variable}="{KEY}"\r\n')
    lab.problem(f"env; {ECHO_VERIFIER}")
    in_turn(model, Fail(500, f"cannot serve {KEY}"))
    flags = "--agent", agent, "--model", "claude-sonnet-4-5", "--base-url", f"{model.url}/v1"
    done = lab.command("run", "toy", *flags, "--max-evaluations", 3, "--follow")

    status = lab.client.status()
    [payer] = naming(status["payers"], variable)
    assert payer in done.stdout
    assert status["best"]["score"] == 4
    assert (status["searches"][0]["parallel_agents"], status["budget_s"]) == (10, None)
    spent = {"evaluations": 3, "tokens": 360, "cost_usd": 3 * (100 * 3 + 20 * 15) / 1e6}
    assert status["spent"] == pytest.approx(spent)
    assert status["searches"][0]["cost_usd"] == pytest.approx(spent["cost_usd"])
    assert {(request.key, request.body["stream"]) for request in model.requests} == {(KEY, True)}
    assert "Make the points go up." in model.requests[0].text
    assert "```python\n4\n```" in lab.command("logs", "best").stdout
    assert lab.json("show")["notes"] == "Up."
    assert lab.files_holding(KEY) == []


def test_a_server_of_ones_own_needs_no_key_and_no_limit(lab, model):
    del lab.environment["OPENAI_API_KEY"]
    lab.environment["OPENAI_BASE_URL"] = f"{model.url}/v1"
    started = lab.json("submit", "toy", "--agent", "openai", "--model", "local")
    assert (started["budget_s"], started["payers"]) == (600, [])
    lab.await_event("latest", "candidate", candidate="c001", status="passing")


def test_what_is_missing_is_reported_at_submit(lab, model):
    served = "--base-url", model.url
    priced = "--set", "price={input: 0, output: 100}"
    del lab.environment["ANTHROPIC_API_KEY"]
    for arguments, cause in {
        ("--agent", "anthropic", "--model", "m"): "Set ANTHROPIC_API_KEY",
        ("--agent", "openai", *served): "--model NAME",
        ("--agent", "openai", "--model", "m", *served): "needs a limit",
        ("--agent", "openai", "--model", "m", *served, "--max-cost", 1): "no known price",
        ("--agent", "openai", "--model", "m", *served, *priced, "--max-cost", 1): "no room",
        (
            "--agent",
            "openai",
            "--model",
            "m",
            "--set",
            "api_key_env=MINE",
        ): "MINE, which is not set",
        ("--agent", "openai", "--base-url", "localhost:80"): "should be a URL",
        ("--agent-command", "true", "--max-cost", 1): "cannot see what a command spends",
        ("--agent", "claude-code"): "npm install -g @anthropic-ai/claude-code",
        ("--set", "routing.debug.agent=codex"): "`codex` is not on your PATH",
        ("--set", "routing.improv.agent=pi"): "Did you mean routing.improve?",
        ("--model", "m"): "--agent",
    }.items():
        assert cause in lab.command("submit", "toy", *arguments, code=1).stderr
    assert (lab.client.runs(), model.requests) == ([], [])


@own_daemon
def test_doctor(lab):
    del lab.environment["ANTHROPIC_API_KEY"]
    found = lab.json("doctor")
    assert found["daemon"]["pid"] == lab.daemon().pid
    assert found["sandbox"]["level"] in ("full", "partial", "none")
    assert [each["agent"] for each in found["agents"] if each["ready"]] == ["openai"]
    said = lab.command("doctor").stdout
    assert "paid by the key in OPENAI_API_KEY" in said
    assert "Set ANTHROPIC_API_KEY" in said
    assert KEY not in said


def test_an_unusable_reply_is_charged_and_never_scored_and_an_edit_goes_back_once(lab, model):
    lab.problem(PYTHON_VERIFIER, baseline="x = 0\nprint(x)\n")
    half = Say(edit("x = 0", "x = 1") + edit("absent", "y"))
    in_turn(model, Say("I would use a heap."), half, half, half, Say(edit("x = 0", "x = 7")))
    status = lab.finish(submit(lab, model, greedy__drafts=0))

    assert failures(lab) == ["bad_reply", "bad_edit", "bad_edit", "bad_edit", None]
    verdicts = lab.verdicts()
    assert verdicts["c001"]["reason"] == lab.events("attempt")[0]["error"]
    assert_names(verdicts["c002"]["reason"], "edit 2", "'absent'")
    assert [event["candidate"] for event in lab.replicates()] == ["c000", "c003"]
    assert (status["best"]["score"], status["spent"]["tokens"]) == (7, 600)
    _, reply, complaint = model.requests[4].body["messages"]
    assert (reply["content"], lab.events("attempt")[3]["error"] in complaint["content"]) == (
        half.text,
        True,
    )


def test_empty_replies_are_billed_and_retried_once(lab, model):
    in_turn(model, Say(None), Blocks([]), Blocks([Thinking()]), program("1", truncated=True))
    status = lab.finish(submit(lab, model))
    calls = [(event["candidate"], event["failure"]) for event in lab.events("attempt")]
    assert calls == [
        *[("c001", "empty_reply")] * 2,
        ("c002", "empty_reply"),
        ("c002", "bad_reply"),
        ("c003", None),
    ]
    assert status["spent"]["tokens"] == 5 * 120


def test_text_blocks_are_joined_and_thinking_is_left_out(lab, model):
    parts = [
        RedactedThinking(),
        Thinking("```python\n99999\n```"),
        "Higher is better.",
        "```python\n4",
        "2\n```",
    ]
    in_turn(model, Blocks([Thinking()]), Blocks(parts))
    assert lab.finish(submit(lab, model, agent="anthropic"))["best"]["score"] == 42
    assert failures(lab) == ["empty_reply", None]


MARKED = "bonus = 0\n# EVOLVE-BLOCK-START\nx = 1.0\n# EVOLVE-BLOCK-END\nprint(x + bonus)\n"


def test_markers_bind_every_kind_of_agent(lab, model):
    lab.problem(PYTHON_VERIFIER, baseline=MARKED)
    in_turn(model, Say(edit("bonus = 0", "bonus = 99")), Say(edit("x = 1.0", "x = 2")))
    assert lab.finish(submit(lab, model))["best"]["score"] == 2
    assert failures(lab) == ["bad_edit", None]
    assert_names(lab.events("attempt")[0]["error"], "EVOLVE-BLOCK", "bonus = 99")

    agent = lab.writing(MARKED.replace("= 0", "= 99"), MARKED.replace("1.0", "3"))
    assert lab.search(agent, evaluations=1)["best"]["score"] == 3
    assert_names(lab.verdicts()["c001"]["reason"], "EVOLVE-BLOCK", "bonus = 99")

    lab.search(None, evaluations=8)
    assert {event["notes"][:2] for event in lab.events("attempt")} == {"x:"}
    assert set(failures(lab)) == {None}

    lab.problem(PYTHON_VERIFIER, baseline=MARKED.replace("-END", "-START"))
    assert "EVOLVE-BLOCK-START" in lab.refusal("INVALID_ARGUMENT", "submit", "toy")


def test_a_refused_parameter_is_adapted_once_and_reported(lab, model):
    usual = model.script

    def strict(request):
        refused = [name for name in ("max_tokens", "temperature") if name in request.body]
        return Fail(400, f"Unsupported parameter: '{refused[0]}'") if refused else usual(request)

    model.script = strict
    lab.finish(submit(lab, model, evaluations=3, generation__temperature=0.5))
    assert len(model.requests) == 2 + 3
    assert model.requests[-1].body["max_completion_tokens"] == 16000
    notices, shown = lab.client.status()["notices"], lab.command("status").stdout
    for named in "max_completion_tokens", "temperature":
        [notice] = naming(notices, named)
        assert notice in shown


@pytest.mark.parametrize(
    ("agent", "refusal", "failure", "fix"),
    [
        ("openai", Fail(401, f"Incorrect key {KEY}"), "bad_login", "OPENAI_API_KEY"),
        ("anthropic", Fail(401, "invalid"), "bad_login", "ANTHROPIC_API_KEY"),
        ("openai", Fail(429, "No.", code="insufficient_quota"), "no_credit", "Add credit"),
        ("anthropic", Fail(400, "Your credit balance is too low"), "no_credit", "Add credit"),
        ("openai", Fail(404, "No such model"), "bad_request", "Check model"),
        ("openai", Fail(400, "max_tokens is too large"), "bad_request", "generation"),
    ],
)
def test_a_refusal_that_waiting_cannot_mend_pauses_at_once(
    lab, model, agent, refusal, failure, fix
):
    in_turn(model, refusal)
    assert (
        fix in lab.finish(submit(lab, model, agent=agent), "paused", reason_code=failure)["reason"]
    )
    assert (failures(lab), len(model.requests)) == ([failure], 1)
    assert lab.files_holding(KEY) == []

    lab.environment[f"{agent.upper()}_API_KEY"] = "sk-another-made-up-key"
    assert lab.json("resume", "--follow")["best"]["candidate"] == "c001"
    assert model.requests[1].key == "sk-another-made-up-key"


def test_a_score_in_progress_is_kept_when_the_credit_runs_out(lab, model):
    point, scoring = lab.checkpoint(), threading.Event()
    lab.problem(f'[ "$(cat solution.py)" = 0 ] || {{ {point.hold()}; }}; {ECHO_VERIFIER}')
    model.script = lambda r: program(5) if r.number == 1 else scoring.wait(PATIENCE_S) and Fail(402)
    run = submit(lab, model, evaluations=9, jobs=2)
    point.reached()
    scoring.set()
    lab.await_event(run, "halt")
    point.release(2)  # As a new leader, it is measured again.
    status = lab.finish(run, "paused")
    assert (status["reason_code"], status["best"]["score"]) == ("no_credit", 5)
    assert len(model.requests) == 2


def test_runs_on_one_key_sit_out_a_rate_limit_together_and_at_no_cost(lab, model):
    in_turn(model, Fail(429, "Slow down", headers={"Retry-After": "4"}))
    first = submit(lab, model, budget__total_s=3)
    lab.await_wait(first, "provider")
    second, cancelled = (submit(lab, model) for _ in range(2))
    lab.environment["OPENAI_API_KEY"] = "sk-another-made-up-key"
    other = submit(lab, model)
    for run in second, cancelled:
        lab.await_wait(run, "provider")
    assert lab.client.stop(cancelled)["state"] == "stopped"
    lab.finish(other)
    ledger = lab.client.ps()
    assert ledger["generators"]["used"] == 0
    assert not any(core["holder"] for core in ledger["cores"])

    for run in first, second:
        assert lab.finish(run)["best"]["candidate"] == "c001"
    refused, *later = (request for request in model.requests if request.key == KEY)
    assert len(later) == 2
    assert all(request.time >= refused.time + 4 for request in later)
    assert model.requests[1].key != KEY


def test_a_rate_limit_narrows_the_calls_and_successes_widen_them_again(lab, model):
    usual, lock, live, widths = model.script, threading.Lock(), set(), []
    first_round = threading.Barrier(8, timeout=PATIENCE_S)

    def script(request):
        if request.number <= 8:
            first_round.wait()
            return Fail(429, headers={"Retry-After": "1"})
        with lock:
            live.add(request.number)
            widths.append(len(live))
        time.sleep(0.5)  # The model's own slowness, so that calls overlap.
        live.remove(request.number)
        return usual(request)

    model.script = script
    assert lab.finish(submit(lab, model, evaluations=24, jobs=8))["spent"]["evaluations"] == 24
    assert max(widths[:5]) <= 4 < max(widths)


@own_daemon
def test_a_usage_window_pauses_the_run_until_the_reset_even_across_a_restart(lab, model):
    usual, reset = model.script, []

    def script(request):
        reset.append(int(request.time) + 4)
        return usual(request) if request.number > 1 else UsageWindow(reset[0])

    model.script = script
    paused = lab.finish(run := submit(lab, model), "paused")
    assert failures(lab) == ["usage_window"]
    assert paused["resume_at"] == pytest.approx(reset[0], abs=0.5)
    assert paused["reason_code"] == "usage_window"
    lab.client.stop_daemon()
    lab.client.start_daemon()

    assert model.wait_for_requests(2)[1].time >= reset[0] - 0.01
    assert lab.finish(run)["best"]["candidate"] == "c001"
    assert lab.files_holding(KEY) == []


@both_sdks
def test_a_run_that_is_due_to_resume_can_be_stopped(lab, model, agent):
    in_turn(model, UsageWindow(reset := int(time.time()) + 3600))
    paused = lab.finish(submit(lab, model, agent=agent), "paused")
    assert failures(lab) == ["usage_window"]
    assert paused["resume_at"] == pytest.approx(reset, abs=0.5)
    assert lab.json("daemon", "status")["active_runs"] == 1
    stopped = lab.json("stop")
    assert (stopped["state"], stopped["resume_at"]) == ("stopped", None)
    assert (lab.json("daemon", "status")["active_runs"], lab.files_holding(KEY)) == (0, [])


@both_sdks
def test_a_reply_that_breaks_off_is_charged_by_estimate_and_asked_again(lab, model, agent):
    in_turn(model, Cut("```python\n77\n```"))
    assert lab.finish(submit(lab, model, agent=agent))["best"]["score"] == 2
    broken = lab.events("attempt")[0]
    assert (broken["failure"], broken["estimated"], broken["tokens"] > 0) == ("outage", True, True)


@pytest.mark.parametrize(
    ("reply", "limit", "failure"),
    [(Hang(), "timeout", "timeout"), (Drip(), "timeout", "timeout"), (Hang(), "stall", "stall")],
)
def test_a_call_that_hangs_is_ended(lab, model, reply, limit, failure):
    in_turn(model, reply)
    run = submit(lab, model, **{f"budget__agent_{limit}_s": 2})
    lab.finish(run)
    assert failures(lab, run) == [failure, None]


def test_a_call_that_hangs_delays_no_other_run(lab, model):
    in_turn(model, Hang())
    run = submit(lab, model)
    model.wait_for_requests(1)
    assert "waits for the model's reply" in lab.command("status").stdout
    lab.finish(submit(lab, model))
    assert (lab.client.status(run)["state"], failures(lab, run)) == ("running", [])


def test_the_budget_ends_with_a_verifier_spinning_and_a_call_backing_off(lab, model):
    lab.problem(f'[ "$(cat solution.py)" = 0 ] || while :; do :; done; {ECHO_VERIFIER}')
    in_turn(model, program(1), Fail(429, headers={"Retry-After": "600"}))
    status = lab.finish(submit(lab, model, None, jobs=2, budget__total_s=5, budget__grace_s=0))
    assert (status["best"]["score"], len(model.requests)) == (0, 2)
    assert Path(status["best"]["path"], "solution.py").read_text() == "0\n"
    assert lab.processes("hc-supervisor") == []


def test_the_cap_holds_with_many_calls_in_flight(lab, model):
    model.script = lambda request: Say(
        f"```python\n{request.number}\n```" if request.number % 2 else "No.", output_tokens=1000
    )
    dear = {"price": {"input": 0, "output": 300}, "generation__max_output_tokens": 1000}
    status = lab.finish(submit(lab, model, None, jobs=8, budget__max_cost_usd=1, **dear))
    assert len(model.requests) == 3
    assert status["spent"] == pytest.approx({"evaluations": 2, "tokens": 3300, "cost_usd": 0.9})
    assert status["reason_code"] == "max_cost_usd"

    with raising(FailedPrecondition, "--set budget.max_cost_usd=", reason_code="max_cost_usd"):
        lab.client.resume()
    more = lab.json("resume", "--set", "budget.max_cost_usd=1.25", "--follow")
    assert (len(model.requests), more["spent"]["cost_usd"]) == (4, pytest.approx(1.2))


def test_change_from_cheap_calls_pays_for_more_of_them(lab, model):
    model.script = lambda request: program(request.number, output_tokens=250)
    dear = {"price": {"input": 0, "output": 400}, "generation__max_output_tokens": 1000}
    status = lab.finish(submit(lab, model, None, jobs=8, budget__max_cost_usd=1, **dear))
    assert status["spent"]["cost_usd"] == pytest.approx(0.7)


def test_an_evaluation_cap_is_exact_with_replicates_and_many_calls(lab, model):
    lab.problem(replicates=3)
    lab.finish(submit(lab, model, evaluations=10, jobs=8))
    assert (len(model.requests), len(lab.replicates())) == (10, 33)


@own_daemon
@pytest.mark.parametrize("ending", ["stop", "daemon", "runner"])
def test_what_an_interrupted_call_spent_is_recorded_once(lab, model, ending):
    in_turn(model, Drip(0.0001))
    run = submit(lab, model, price={"input": 1, "output": 1})
    model.wait_for_requests(1)
    # No event tells that the runner has seen the reply begin.
    until(lambda: below(lab.state, "receipt-*.json"))
    if ending == "stop":
        assert lab.client.stop(run)["spent"]["cost_usd"] > 0
        lab.client.resume(run)
    elif ending == "daemon":
        lab.kill_daemon()
    else:
        lab.processes("hc-runner")[0].kill()
    status = lab.finish(run)
    assert failures(lab) == ["interrupted", None]
    assert status["spent"]["tokens"] == sum(e["tokens"] for e in lab.events("attempt")) > 120


@own_daemon
def test_a_lost_runner_frees_none_of_what_its_call_may_have_spent(lab, model):
    in_turn(model, Drip(0.0001))
    dear = {"price": {"input": 0, "output": 300}, "generation__max_output_tokens": 1000}
    run = submit(lab, model, None, jobs=2, budget__max_cost_usd=0.5, **dear)
    until(lambda: below(lab.state, "receipt-*.json"))
    lab.processes("hc-runner")[0].kill()
    lab.finish(run, reason_code="max_cost_usd")
    assert (failures(lab), len(model.requests)) == (["interrupted"], 1)


def test_a_server_that_reports_no_usage_cannot_lift_the_cap(lab, model):
    model.script = lambda request: program(request.number, input_tokens=0, output_tokens=0)
    dear = {"price": {"input": 0, "output": 300}, "generation__max_output_tokens": 1000}
    lab.finish(submit(lab, model, None, jobs=8, budget__max_cost_usd=1, **dear))
    assert [event["estimated"] for event in lab.events("attempt")] == [True] * 3


def test_a_malformed_stream_backs_off_like_an_outage(lab, model):
    in_turn(model, program(1, input_tokens=0.5))
    lab.finish(submit(lab, model))
    assert failures(lab) == ["outage", None]


def test_a_mix_goes_on_with_the_model_that_still_fits(lab, model):
    models = [
        {"model": name, "price": {"input": 0, "output": usd}}
        for name, usd in (("dear", 60), ("cheap", 1))
    ]
    model.script = lambda request: program(request.number, output_tokens=16000)
    lab.finish(submit(lab, model, 3, models=models, budget__max_cost_usd=1.1))
    assert [request.body["model"] for request in model.requests] == ["dear", "cheap", "cheap"]


def test_another_model_or_agent_inherits_no_price_and_no_server(lab, model):
    lab.finish(submit(lab, model, price={"input": 0, "output": 0}))
    more = "resume", "--set", "budget.max_evaluations=2"
    assert lab.json(*more, "--set", "model=gpt-5.4", "--follow")["spent"]["cost_usd"] > 0
    lab.environment["ANTHROPIC_BASE_URL"] = model.url
    other = "--set", "agent=anthropic", "--set", "model=m", "--set", "budget.max_evaluations=3"
    resumed = lab.json("resume", *other, "--follow")
    [payer] = resumed["payers"]
    assert_names(payer, "anthropic", model.url, "ANTHROPIC_API_KEY")


def test_a_weak_password_is_not_cut_out_of_a_program(lab, model):
    lab.environment["DB_PASSWORD"] = "12345678"
    in_turn(model, program("1.412345678"))
    assert lab.finish(submit(lab, model))["best"]["score"] == 1.412345678


@own_daemon
def test_model_calls_have_a_pool_of_their_own_and_a_cap_for_each_user(lab, model):
    pools = {"machine_max_agents": 1, "machine_max_generators": 3}
    lab.configure(concurrency=pools, users={user_name(os.getuid()): {"max_generators": 2}})
    model.script = lambda request: Hang()
    submit(lab, model, evaluations=9, jobs=5)
    model.wait_for_requests(2)
    assert [lab.client.ps()["generators"][key] for key in ("used", "waiting")] == [2, 3]

    lab.configure(concurrency=pools)
    lab.client.reload_daemon()
    model.wait_for_requests(3)
    ledger = lab.json("ps")
    assert [ledger["generators"][key] for key in ("used", "limit", "waiting")] == [3, 3, 2]
    assert (ledger["agents"]["used"], any(core["holder"] for core in ledger["cores"])) == (0, False)
    assert lab.processes("hc-supervisor") == []


def test_a_weighted_mix_and_an_agent_for_each_operator(lab, model):
    routing = {
        "greedy__ensemble": False,
        "routing__draft__agent_command": COUNTING_AGENT,
        "routing__improve__models": "[{model: small, weight: 3}, large]",
    }
    model.script = lambda request: program(100 + request.number)
    lab.finish(submit(lab, model, evaluations=11, **routing))
    calls = Counter((e["operator"], e["agent"], e["model"]) for e in lab.events("attempt"))
    assert calls == {
        ("draft", "command", None): 3,
        ("improve", "openai", "small"): 6,
        ("improve", "openai", "large"): 2,
    }
    assert Counter(request.body["model"] for request in model.requests) == {"small": 6, "large": 2}


def test_the_submitters_proxy_is_used(lab, model):
    lab.environment["HTTP_PROXY"] = model.url
    lab.finish(submit(lab, model, base_url="http://127.0.0.1:1/v1"))
    assert model.requests[0].headers["host"] == "127.0.0.1:1"
