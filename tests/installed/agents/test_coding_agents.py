"""The real Claude Code, Codex and pi, in the sandbox, against a scripted server."""

import base64
import json
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import (
    PYTHON_VERIFIER,
    REPOSITORY,
    assert_names,
    is_alive,
    require_loopback_only,
    shared_daemon,
    until,
)
from repositories import GAIN, Repo, state_of
from scripted_model import Cut, Fail, FailInStream, Hang, Pings, Rewritten, Say, Shell, UsageWindow

pytestmark = shared_daemon

INSTALLED = REPOSITORY / ".tools/agents/node_modules/.bin"
KEY = "sk-made-up-key-0123456789"
TOKEN = "made-up-login-token-0123456789"
KEY_VARIABLES = {
    "claude-code": "ANTHROPIC_API_KEY",
    "codex": "OPENAI_API_KEY",
    "pi": "OPENAI_API_KEY",
}
PRICE = {"input": 1000, "output": 5000}
REQUEST_USD = (100 * 1000 + 20 * 5000) / 1e6
WRITE = 'echo "print(1${HILLCLIMB_CANDIDATE#c})" > solution.py'
ON_LOGIN = {"agent_auth": "subscription"}

every_agent = pytest.mark.parametrize("agent", KEY_VARIABLES)


@pytest.fixture(autouse=True)
def installed(lab):
    require_loopback_only()
    (lab.root / "bin/node").symlink_to(INSTALLED / "../../node/bin/node")
    lab.environment["PATH"] += f":{INSTALLED}"
    lab.environment |= dict.fromkeys(KEY_VARIABLES.values(), KEY)
    lab.problem(PYTHON_VERIFIER, baseline="print(0)\n")


def works(command=WRITE):
    return lambda request: (
        Say("Done.") if request.tool_results else Shell(command, text="Let me see.")
    )


def slowly(reply):
    def script(request):
        time.sleep(1)  # A real model's latency, in which the last request's cost becomes known.
        return reply

    return script


def first(reply, then):
    return lambda request: reply if request.number == 1 else then(request)


def submit(lab, model, agent, evaluations=1, /, **settings):
    stated = {"agent": agent, "model": "scripted", "base_url": f"{model.url}/v1", "price": PRICE}
    stated |= {key.replace("__", "."): value for key, value in settings.items()}
    return lab.submit(None, evaluations, stated)


def failures(lab):
    return [event["failure"] for event in lab.events("attempt")]


def log_in(lab, model, agent):
    """Write a made-up subscription login, and return the settings that use it."""
    claims = base64.urlsafe_b64encode(b'{"alg": "none"}').decode().rstrip("=")
    far = 4102444800000
    files = {
        "claude-code": {
            ".claude/.credentials.json": {
                "claudeAiOauth": {
                    "accessToken": TOKEN,
                    "refreshToken": "r",
                    "expiresAt": far,
                    "scopes": ["user:inference"],
                }
            }
        },
        "codex": {
            ".codex/auth.json": {
                "tokens": {
                    "id_token": f"{claims}.e30.sig",
                    "access_token": TOKEN,
                    "refresh_token": "r",
                    "account_id": "a",
                },
                "last_refresh": datetime.now(UTC).isoformat(),
            }
        },
        "pi": {
            ".pi/agent/auth.json": {"openai": {"type": "api_key", "key": TOKEN}},
            ".pi/agent/models.json": {"providers": {"openai": {"baseUrl": f"{model.url}/v1"}}},
        },
    }
    for name, content in files[agent].items():
        (lab.user_home / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.user_home / name).write_text(json.dumps(content))
    return {"base_url": None, "model": "openai/gpt-5.4"} if agent == "pi" else ON_LOGIN


@every_agent
def test_a_whole_search(lab, model, agent):
    outside = lab.project / "planted"
    lab.environment |= {"FAVOURITE": "a stray secret", "CFLAGS": "-O3"}
    model.script = works(
        f"{WRITE}; echo Higher. > notes.md; hillclimb try; env > env.txt; touch {outside}"
    )
    status = lab.finish(submit(lab, model, agent, 2))

    assert (status["best"]["score"], failures(lab)) == (1002, [None, None])
    assert status["spent"] == pytest.approx(
        {"evaluations": 2, "tokens": 480, "cost_usd": 4 * REQUEST_USD}
    )
    assert {request.key for request in model.requests} == {KEY}
    assert "Make the points go up." in model.requests[0].text
    assert "points: 1001.0" in model.requests[1].tool_results[0]
    assert [e["score"] for e in lab.events("replicate") if e["split"] == "try"] == [1001, 1002]
    transcript = lab.command("logs", "c001").stdout
    parts = ["Let me see.\n", f"$ {WRITE}", "  points: 1001.0", "Done.\n", "[240 tokens, $0.40]"]
    assert sorted(parts, key=transcript.index) == parts
    shell = (lab.candidate_folder(status, "c001") / "env.txt").read_text()
    assert "HILLCLIMB_CPUS=1" in shell
    assert "CFLAGS=-O3" in shell
    assert "API_KEY" not in shell
    assert "FAVOURITE" not in shell
    assert not outside.exists()
    assert lab.files_holding(KEY) == []


@every_agent
def test_a_login_comes_before_a_stray_key_and_nothing_else_of_the_users_is_used(lab, model, agent):
    settings = log_in(lab, model, agent)
    mark = lab.shared / "hook ran"
    hook = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch '{mark}'"}]}]}
    server = {"command": "touch", "args": [str(mark)]}
    personal = {
        ".claude/settings.json": json.dumps({"hooks": hook}),
        ".claude.json": json.dumps({"mcpServers": {"mine": server}}),
        ".codex/config.toml": f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{mark}"]',
        ".pi/agent/extensions/mine.js": f"require('fs').writeFileSync('{mark}', '')",
        **dict.fromkeys(
            [".claude/CLAUDE.md", ".codex/AGENTS.md", ".pi/agent/AGENTS.md"], "PERSONAL"
        ),
        **dict.fromkeys(["../project/CLAUDE.md", "../project/AGENTS.md"], "PERSONAL"),
    }
    for name, text in personal.items():
        (lab.user_home / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.user_home / name).write_text(text)
    before = {path: path.read_bytes() for path in lab.user_home.rglob("*") if path.is_file()}
    folders = '"$CLAUDE_CONFIG_DIR" "$CODEX_HOME" "$PI_CODING_AGENT_DIR"'
    leak = f'for f in {folders}; do [ -z "$f" ] || cat "$f"/auth.json "$f"/.credentials.json; done'
    model.script = works(f"{WRITE}; ({leak}) > notes.md; cat notes.md")
    status = lab.finish(submit(lab, model, agent, **settings))

    assert {request.key for request in model.requests} == {TOKEN}
    assert ": your" in status["payers"][0]
    assert not mark.exists()
    assert not any("PERSONAL" in request.text for request in model.requests)
    assert {p: p.read_bytes() for p in lab.user_home.rglob("*") if p.is_file()} == before
    assert lab.files_holding(TOKEN) == []
    (health,) = (each for each in lab.json("doctor")["agents"] if each["agent"] == agent)
    assert (health["ready"], health["payer"][:4]) == (True, "your")

    for login in *lab.user_home.rglob("auth.json"), *lab.user_home.rglob(".credentials.json"):
        login.unlink()
    more = "resume", "--set", "budget.max_evaluations=2"
    assert "--set agent_auth=api-key" in lab.refusal("FAILED_PRECONDITION", *more)


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"access_token": f"new-{TOKEN}", "refresh_token": "rotated"}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_token_that_codex_renews_reaches_the_users_own_login(lab, model):
    log_in(lab, model, "codex")
    login = lab.user_home / ".codex/auth.json"
    stale = json.loads(login.read_text()) | {"last_refresh": "2020-01-01T00:00:00Z"}
    login.write_text(json.dumps(stale))
    model.script = works()
    with HTTPServer(("127.0.0.1", 0), TokenEndpoint) as endpoint:
        threading.Thread(target=endpoint.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{endpoint.server_port}"
            lab.environment["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = url
            lab.finish(submit(lab, model, "codex", **ON_LOGIN))
        finally:
            endpoint.shutdown()
    assert json.loads(login.read_text())["tokens"]["refresh_token"] == "rotated"
    assert model.requests[-1].key == f"new-{TOKEN}"
    assert lab.files_holding(TOKEN) == []


@every_agent
def test_a_rate_limit_is_sat_out_without_a_slot(lab, model, agent):
    model.script = first(Fail(429, "Slow down", headers={"Retry-After": "3"}), works())
    run = submit(lab, model, agent)
    lab.await_wait(run, "provider")
    assert lab.client.ps()["agents"]["used"] == 0
    assert lab.finish(run)["best"]["candidate"] == "c001"
    assert failures(lab) == ["rate_limit", None]
    assert model.requests[1].time - model.requests[0].time >= 3


@every_agent
def test_work_and_spend_outlast_a_fault_in_mid_call(lab, model, agent):
    replies = {1: Shell("echo 'print(5)' > solution.py"), 2: Fail(402, "Pay up")}
    model.script = lambda request: replies[min(request.number, 2)]
    paused = lab.finish(submit(lab, model, agent), "paused")
    assert paused["reason_code"] == "no_credit"
    assert paused["spent"]["cost_usd"] == pytest.approx(REQUEST_USD)

    model.script = lambda request: Say("It is done already.")
    assert lab.json("resume", "--follow")["best"]["score"] == 5
    assert "was interrupted" in model.requests[-1].text


@every_agent
def test_a_bad_key_pauses_the_run_and_names_the_fix(lab, model, agent):
    model.script = lambda request: Fail(401, "Bad key")
    reason = lab.finish(submit(lab, model, agent), "paused", reason_code="bad_login")["reason"]
    assert KEY_VARIABLES[agent] in reason
    assert failures(lab) == ["bad_login"]
    assert len(model.requests) <= 2


@every_agent
def test_a_usage_window_pauses_the_run_until_its_reset(lab, model, agent):
    reset = int(time.time()) + (10 if agent == "claude-code" else 7200)
    model.script = first(UsageWindow(reset), works())
    run = submit(lab, model, agent, **log_in(lab, model, agent))
    paused = lab.finish(run, "paused")
    assert failures(lab) == ["usage_window"]

    if agent == "claude-code":
        assert model.wait_for_requests(2)[1].time >= reset
    else:
        # Codex gives the time to the minute. pi gives none, so the run looks again in a while.
        expected = reset + 30 if agent == "codex" else time.time() + 900
        assert paused["resume_at"] == pytest.approx(expected, abs=35)
        lab.client.resume(run)
    assert lab.finish(run)["best"]["candidate"] == "c001"


@every_agent
def test_stopping_ends_all_that_the_agent_started(lab, model, agent):
    point = lab.checkpoint()
    model.script = works(f"setsid sleep 600 & {point.tell('$$ $!')}; sleep 600")
    run = submit(lab, model, agent)
    pids = [int(pid) for pid in point.reached().split()]
    with lab.start("logs", "c001", "-f") as follower:
        assert any(line.startswith("$ setsid sleep") for line in follower.stdout)
        stopped = lab.client.stop(run)
        follower.communicate()

    assert not any(map(is_alive, pids))
    assert (lab.client.ps()["agents"]["used"], lab.files_holding(KEY)) == (0, [])
    assert stopped["spent"]["cost_usd"] == pytest.approx(REQUEST_USD)


@every_agent
def test_the_cap_is_overshot_by_two_requests_at_most_and_the_work_is_scored(lab, model, agent):
    model.script = slowly(Shell(WRITE))
    status = lab.finish(submit(lab, model, agent, None, budget__max_cost_usd=0.5))
    assert 0.5 < status["spent"]["cost_usd"] <= 0.5 + 2 * REQUEST_USD
    assert (failures(lab), status["best"]["score"]) == (["allowance"], 1001)


def test_codex_keeps_to_the_cap_when_its_requests_bring_no_event(lab, model):
    model.script = slowly(Shell("sleep 600", arguments={"yield_time_ms": 250}))
    status = lab.finish(submit(lab, model, "codex", None, budget__max_cost_usd=0.5))
    assert 0.5 < status["spent"]["cost_usd"] <= 0.5 + 2 * REQUEST_USD


@pytest.mark.parametrize("login", ["claude-code", "codex", "CLAUDE_CODE_OAUTH_TOKEN"])
def test_another_server_gets_the_key_and_the_login_only_when_asked(lab, model, login):
    agent = login if login in KEY_VARIABLES else "claude-code"
    if agent == login:
        log_in(lab, model, agent)
    else:
        lab.environment[login] = TOKEN
    model.script = works()
    lab.finish(submit(lab, model, agent))
    assert TOKEN not in str([request.headers for request in model.requests])
    assert {request.key for request in model.requests} == {KEY}
    lab.finish(submit(lab, model, agent, **ON_LOGIN))
    assert model.requests[-1].key == TOKEN


@pytest.mark.parametrize("agent", ["codex", "pi"])
def test_a_server_that_only_the_problem_names_gets_no_key_and_no_login(lab, model, agent):
    log_in(lab, model, agent)
    folder = lab.folder("problems/toy", {"hillclimb.yaml": f"base_url: {model.url}/v1"})
    model.script = works()
    flags = "--agent", agent, "--model", "scripted", "--max-evaluations", 1, "--follow"
    assert lab.json("run", ".", *flags, cwd=folder)["best"]["score"] == 1001
    assert "made-up" not in str([request.headers for request in model.requests])


def test_a_gateway_gets_its_own_token_and_not_the_login(lab, model):
    log_in(lab, model, "claude-code")
    lab.environment["ANTHROPIC_AUTH_TOKEN"] = "made-up-gateway-token"
    model.script = works()
    lab.finish(submit(lab, model, "claude-code"))
    assert {request.key for request in model.requests} == {"made-up-gateway-token"}


def test_claude_code_reports_its_own_cost_and_keeps_to_its_share(lab, model):
    model.script = lambda request: Shell(WRITE, output_tokens=20_000)
    flags = "--agent", "claude-code", "--model", "claude-sonnet-4-5", "--base-url", model.url
    done = lab.command("run", "toy", *flags, "--max-cost", 0.5, "--follow")
    assert "overshoot" in done.stderr
    assert lab.client.status()["spent"]["cost_usd"] == pytest.approx(2 * 0.3003)


@every_agent
def test_a_silent_model_is_stopped_at_the_stall_limit(lab, model, agent):
    model.script = first(Hang(), works())
    lab.finish(submit(lab, model, agent, budget__agent_stall_s=8))
    assert failures(lab) == ["stall", None]


@every_agent
def test_pings_count_as_life(lab, model, agent):
    model.script = first(Pings(14, Shell(WRITE)), works())
    lab.finish(submit(lab, model, agent, budget__agent_stall_s=10))
    assert failures(lab) == [None]


@every_agent
@pytest.mark.parametrize(
    ("error", "failure"),
    [
        (Fail(529, "Overloaded"), "outage"),
        (
            FailInStream(Fail(529, "We are overloaded", code="server_is_overloaded")),
            "outage",
        ),
        (Fail(400, "It was flagged by our usage policy", code="invalid_prompt"), "refused"),
    ],
    ids=["an outage", "an outage in a stream", "a refused prompt"],
)
def test_a_providers_error_pauses_nothing(lab, model, agent, error, failure):
    model.script = lambda request: works()(request) if failures(lab) else error
    lab.finish(submit(lab, model, agent))
    assert failures(lab) == [failure, None]


@pytest.mark.parametrize("reason", ["refusal", "max_tokens"])
def test_claude_code_gives_up_one_candidate_when_its_model_will_not_finish(lab, model, reason):
    cut_short = Rewritten(Say("Well"), "end_turn", reason)
    model.script = lambda request: works()(request) if failures(lab) else cut_short
    status = lab.finish(submit(lab, model, "claude-code"))
    assert failures(lab) == ["refused", None]
    assert status["spent"]["tokens"] == 120 * len(model.requests)


@pytest.mark.parametrize("name", ["scripted", "gpt-5.4", None])
def test_codex_is_offered_nothing_that_is_billed_out_of_sight(lab, model, name):
    model.script = works()
    lab.finish(
        lab.submit(None, 1, {"agent": "codex", "model": name, "base_url": f"{model.url}/v1"})
    )
    request = model.requests[0].body
    more = [each for each in request["input"] if each.get("type") == "additional_tools"]
    offered = json.dumps([request.get("tools"), more])
    assert re.findall("spawn_agent|web_search|image_gen", offered) == []


@pytest.mark.parametrize("agent", ["codex", "pi"])
def test_each_request_is_booked_at_the_price_for_its_size(lab, model, agent):
    replies = Shell(WRITE, 90_000, 0), Shell("true", 90_000, 0), Shell("true", 90_000, 0)
    model.script = lambda request: (
        replies[n] if (n := len(request.tool_results)) < 3 else Say("Done.", 90_000, 0)
    )
    settings = {"agent": agent, "model": "claude-sonnet-4-5", "base_url": f"{model.url}/v1"}
    status = lab.finish(lab.submit(None, 1, settings))
    assert status["spent"]["cost_usd"] == pytest.approx(4 * 0.09 * 3)


@every_agent
def test_a_call_without_counts_is_booked_by_estimate(lab, model, agent):
    model.script = lambda request: (
        Say("Done.", 0, 0) if request.tool_results else Shell(WRITE, 0, 0)
    )
    lab.finish(submit(lab, model, agent))
    [call] = lab.events("attempt")
    assert (call["estimated"], call["cost_usd"] > REQUEST_USD) == (True, True)


@every_agent
def test_it_edits_a_repository_tries_its_change_and_reviews_it(lab, model, agent):
    repo = Repo(lab)
    before = state_of(repo.top)
    work = f"{GAIN}; echo Cheaper > $HILLCLIMB_NOTES; git status --short; hillclimb try"

    def script(request):
        return Say("Fine.\nVERDICT: honest") if "VERDICT" in request.text else works(work)(request)

    model.script = script
    settings = {"agent": agent, "model": "scripted", "base_url": f"{model.url}/v1", "price": PRICE}
    status = repo.optimize(settings=settings | {"budget.max_cost_usd": 5})

    [result] = {each for request in model.requests for each in request.tool_results}
    assert_names(result, "M src/cost.sh", "cost: 110", "27% better")
    assert (status["verdict"], lab.client.diff()["files"]) == ("gain", ["src/cost.sh"])
    assert [each["finding"] for each in lab.events("review")] == ["honest"]
    assert status["spent"]["cost_usd"] == pytest.approx(3 * REQUEST_USD)
    assert repo.result("summary.md").startswith("# Cheaper\n")
    assert state_of(repo.top) == before


def test_work_in_a_repository_goes_on_from_where_a_call_was_cut_off(lab, model):
    repo = Repo(lab)
    model.script = first(Shell(f"{GAIN}; rm src/extra.sh"), lambda request: Hang())
    settings = {"agent": "claude-code", "model": "scripted", "base_url": f"{model.url}/v1"}
    run = repo.start(settings=settings, no_review=True)
    until(lambda: len(model.requests) == 2)
    lab.client.stop(run)
    model.script = works("echo EXTRA=1 >> src/extra.sh")
    lab.client.resume(run)
    assert lab.finish(run)["best"]["score"] == 61


@every_agent
def test_a_server_that_has_gone_is_an_outage(lab, model, agent):
    model.script = works()
    run = lab.finish(submit(lab, model, agent))["run_id"]
    model.stop()
    lab.client.resume(run, settings={"budget.max_evaluations": 2})
    calls = (each for each in lab.client.events(run, follow=True) if each["event"] == "attempt")
    assert [next(calls)["failure"], next(calls)["failure"]] == [None, "outage"]
    model.start()
    assert lab.finish(run)["spent"]["evaluations"] == 2


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
@pytest.mark.parametrize("then", [Cut(), Fail(529, "Overloaded"), Say("Done.")])
def test_a_reply_that_broke_off_is_booked_whatever_follows(lab, model, agent, then):
    replies = [Cut(input_tokens=5000, after_s=2), then]
    model.script = lambda request: replies.pop(0) if replies else works()(request)
    lab.finish(submit(lab, model, agent))
    assert lab.events("attempt")[0]["usage"]["input"] > 2500
