"""A run with a model goes on without a person, books all that is billed and wastes no call."""

import os
import threading

import pytest
from direct_models import KEY, both_sdks, edit, failures, in_turn, program, submit
from harness import (
    ECHO_VERIFIER,
    PATIENCE_S,
    PYTHON_VERIFIER,
    assert_names,
    below,
    own_daemon,
    shared_daemon,
    until,
)
from scripted_model import Cut, Fail, FailInStream, Hang, Pings, Rewritten, Say

pytestmark = shared_daemon

SOON = {"retry-after-ms": "1"}


@pytest.fixture(autouse=True)
def toy(lab):
    lab.problem()
    lab.environment |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}


@pytest.mark.parametrize(
    ("error", "failure"),
    [(Fail(529, "Overloaded", headers=SOON), "outage"), (Fail(402, headers=SOON), "rate_limit")],
)
def test_any_number_of_refusals_is_waited_out(lab, model, error, failure):
    in_turn(model, *[error] * 70)
    assert lab.finish(submit(lab, model, budget__agent_timeout_s=5))["best"]["candidate"] == "c001"
    assert failures(lab) == [failure] * 70 + [None]


def test_only_an_address_that_has_never_answered_pauses_the_run(lab, model):
    model.stop()
    run = submit(lab, model, 2)
    assert_names(lab.finish(run, "paused", reason_code="outage")["reason"], model.url)

    def script(request):
        if request.number != 2:
            return program(request.number)
        threading.Thread(target=model.stop).start()
        return Hang()

    model.script = script
    model.start()
    lab.client.resume(run)
    until(lambda: len(failures(lab)) >= 5 + 1 + 5)
    model.start()
    assert lab.finish(run)["spent"]["evaluations"] == 2
    assert len(lab.events("halt")) == 1


def test_an_unknown_error_is_retried_once_the_model_has_answered(lab, model):
    odd = Fail(418, "Something new", headers=SOON)
    in_turn(model, program(1), odd, program(2), odd, odd, odd)
    assert lab.finish(submit(lab, model, 3))["spent"]["evaluations"] == 3
    assert [each["status"] for each in lab.verdicts().values()][2:4] == ["passing", "abandoned"]
    assert_names(lab.verdicts()["c003"]["reason"], "Something new")


@pytest.mark.parametrize(
    ("agent", "refusal", "said"),
    [
        ("openai", Fail(400, "Not that", code="invalid_prompt"), "Not that"),
        ("openai", Fail(403, "Your input was flagged for violence"), "violence"),
        ("openai", Rewritten(program(9), '"stop"', '"content_filter"'), "content_filter"),
        ("openai", Fail(400, "Too much", type="exceed_context_size_error"), "Too much"),
        ("anthropic", Rewritten(program(9), "end_turn", "refusal"), "refusal"),
    ],
)
def test_a_refused_prompt_costs_one_candidate(lab, model, agent, refusal, said):
    in_turn(model, refusal)
    assert lab.finish(submit(lab, model, agent=agent))["best"]["candidate"] == "c002"
    assert failures(lab) == ["refused", None]
    assert_names(lab.verdicts()["c001"]["reason"], said)


def test_a_model_that_has_written_a_program_may_fail_more_often(lab, model):
    in_turn(model, program(1), *[Say("No.")] * 5)
    assert lab.finish(submit(lab, model, 2))["spent"]["evaluations"] == 2


def test_a_reply_that_always_breaks_off_is_not_paid_for_without_end(lab, model):
    in_turn(model, Cut(), Cut(), Cut())
    assert lab.finish(submit(lab, model))["best"]["candidate"] == "c002"


@both_sdks
def test_pings_count_as_life(lab, model, agent):
    in_turn(model, Pings(5, program(7)))
    assert (
        lab.finish(submit(lab, model, agent=agent, budget__agent_stall_s=3))["best"]["score"] == 7
    )


@both_sdks
def test_an_error_in_place_of_a_reply_takes_nothing_from_the_cap(lab, model, agent):
    in_turn(model, FailInStream(Fail(529, "Overloaded")))
    dear = {"price": {"input": 1, "output": 300}, "generation__max_output_tokens": 1000}
    status = lab.finish(submit(lab, model, agent=agent, budget__max_cost_usd=0.5, **dear))
    assert (failures(lab), status["spent"]["tokens"]) == (["outage", None], 120)


def with_usage(more, **usage):
    return Rewritten(program(1, **usage), '"total_tokens"', f'{more}, "total_tokens"')


@pytest.mark.parametrize(
    ("name", "reply", "usd"),
    [
        ("claude-sonnet-4-5", program(1, input_tokens=300_000, output_tokens=0), 0.3 * 6),
        (
            "claude-sonnet-4-5",
            with_usage('"prompt_tokens_details": {"cache_write_tokens": 80}'),
            (20 * 3 + 80 * 3.75 + 20 * 15) / 1e6,
        ),
        ("claude-sonnet-4-5", with_usage('"cost": 0.125'), 0.125),
    ],
    ids=["a long prompt", "writes to the cache", "the server's own bill"],
)
def test_a_call_is_booked_at_its_own_price(lab, model, name, reply, usd):
    in_turn(model, reply)
    status = lab.finish(
        lab.submit(None, 1, {"agent": "openai", "model": name, "base_url": model.url})
    )
    assert status["spent"]["cost_usd"] == pytest.approx(usd)


def test_a_draft_in_a_reply_is_never_scored(lab, model):
    lab.problem(PYTHON_VERIFIER, baseline="print(0)\n")
    draft = program("print(903)").text
    in_turn(
        model,
        Say(f"{draft}\n</think>\n{program('print(5)').text}"),
        Say(f"{draft}\nThat is wrong.\n{program('print(6)').text}"),
        program("print(6)"),
    )
    lab.finish(submit(lab, model, 2))
    assert [each["score"] for each in lab.replicates()] == [0, 5, 6]
    assert failures(lab) == [None, "bad_edit", None]


def test_one_error_of_the_environment_costs_three_calls(lab, model):
    lab.problem(f'cat "{lab.shared}/licence" && {ECHO_VERIFIER}')
    paused = lab.finish(submit(lab, model, 12, jobs=10), "paused", reason_code="same_failure")
    assert_names(paused["reason"], lab.shared / "licence")
    assert len(model.requests) == 3

    (lab.shared / "licence").touch()
    assert lab.json("resume", "--follow")["spent"]["evaluations"] == 12


def test_a_check_that_many_programs_fail_pauses_nothing(lab, model):
    lab.problem(
        f'[ "$(cat solution.py)" -gt 4 ] || {{ echo AssertionError; exit 1; }}; {ECHO_VERIFIER}'
    )
    assert lab.finish(submit(lab, model, 5))["best"]["score"] == 5


def test_no_call_starts_whose_candidate_cannot_be_scored_in_time(lab, model):
    lab.problem(f"sleep 3; {ECHO_VERIFIER}")
    model.script = lambda request: program(-request.number)
    run = submit(lab, model, None, jobs=20, budget__total_s=10, budget__grace_s=2)
    status = lab.finish(run, reason_code="no_time_for_call")
    assert len(model.requests) == status["spent"]["evaluations"] > 0


def test_a_candidate_that_the_budget_cut_off_is_counted_and_scored_later(lab, model):
    slow = lab.shared / "slow"
    slow.touch()
    hang = f'[ "$(cat solution.py)" = 0 ] || [ ! -e "{slow}" ] || sleep 600'
    lab.problem(f"{hang}; {ECHO_VERIFIER}")
    run = submit(lab, model, 1, budget__total_s=8, budget__grace_s=1)
    assert lab.finish(run)["searches"][0]["unscored"] == 1
    assert_names(lab.command("status").stdout, "unscored", "1 candidate")

    slow.unlink()
    status = lab.json("resume", "--budget", "10m", "--follow")
    assert (status["searches"][0]["unscored"], status["spent"]["evaluations"]) == (0, 1)
    assert len(model.requests) == 1
    refused = lab.command("resume", "--budget", "10m", code=1)
    assert_names(refused.stderr, "--set budget.max_evaluations=")


def test_a_job_that_ended_early_is_taken_up_when_the_search_goes_on(lab, model):
    """Patience runs out while c001 is to be repaired, and then c002 turns out to be a new best."""
    point, patience_lost = lab.checkpoint(), threading.Event()
    lab.problem(f'[ "$(cat solution.py)" != 9 ] || {{ {point.hold()}; }}; {ECHO_VERIFIER}')
    replies = {2: program(9), 3: program(-1), 4: program(10)}

    def script(request):
        if request.number == 1:
            return patience_lost.wait(PATIENCE_S) and Say(edit("absent", "1"))
        return replies.get(request.number) or program(-request.number)

    model.script = script
    run = submit(lab, model, 20, jobs=3, budget__patience=1)
    point.reached()
    lab.await_event(run, "candidate", score=-1)
    patience_lost.set()
    left = lab.await_event(run, "attempt", failure="bad_edit")["candidate"]
    point.release(2)
    lab.finish(run)
    assert lab.verdicts()[left]["status"] == "passing"


BIG = "x = 0\nprint(x)\n" + "".join(f"n{number} = {number}\n" for number in range(300_000))


def test_a_large_solution_is_edited_by_many_calls_at_once(lab, model):
    lab.problem('head -n 2 solution.py | "$HILLCLIMB_PYTHON" > "$HILLCLIMB_RESULT"', baseline=BIG)
    model.script = lambda request: Say(edit("x = 0", f"x = {request.number}"))
    status = lab.finish(submit(lab, model, 10, jobs=10, greedy__drafts=10))
    assert (failures(lab), status["best"]["score"]) == ([None] * 10, 10)
    assert_names(*status["notices"], "solution.py", "400,000")


@own_daemon
def test_a_reply_outlives_the_runner_that_was_reading_it(lab, model):
    def script(request):
        # Writing the program then blocks, which holds the runner just after the reply came.
        [path] = (
            each for each in below(lab.project / "runs", "solution.py") if "c001" in each.parts
        )
        path.unlink()
        os.mkfifo(path)
        held.append(path)
        return program(7)

    held, model.script = [], script
    run = submit(lab, model)
    until(lambda: below(lab.project / "runs", ".reply.unread"))
    [runner] = lab.processes("hc-runner")
    runner.suspend()
    held[0].unlink()
    held[0].write_text("0\n")
    runner.kill()
    status = lab.finish(run)
    assert (status["best"]["score"], status["spent"]["tokens"], len(model.requests)) == (7, 120, 1)


def test_a_server_that_cuts_the_prompt_is_named(lab, model):
    (lab.problem() / "description.md").write_text("Make the points go up. " * 900)
    in_turn(model, program(1, input_tokens=4000))
    assert_names(*lab.finish(submit(lab, model))["notices"], "context")
