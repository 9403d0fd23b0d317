"""Which servers get a key or a login."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from harness import naming, own_daemon, raising, shared_daemon
from scripted_model import Fail, Say, ScriptedModel

from hillclimb_client.protocol.errors import FailedPrecondition

pytestmark = shared_daemon

KEY = "sk-made-up-key-0123456789"
# These two are only ever planned for, and never contacted.
GOOGLE = "https://generativelanguage.googleapis.com/v1beta/openai"
OPENROUTER = "https://openrouter.ai/api/v1"
ONE_TRIAL = {"budget.max_evaluations": 1}


@pytest.fixture(autouse=True)
def keys(lab):
    lab.problem()
    lab.environment |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": f"{KEY}-anthropic"}


def downloaded(lab, **llm):
    evaluator = "def evaluate(path): return {'combined_score': float(open(path).read())}"
    config = {"max_iterations": 1, "llm": {"primary_model": "m"} | llm}
    files = {"initial_program.py": "0", "evaluator.py": evaluator}
    return str(lab.folder("downloaded", files | {"config.yaml": yaml.safe_dump(config)}))


def payer(lab, problem, **settings):
    payers = lab.client.dry_run(problem, ONE_TRIAL | settings, needs_agents=True)["payers"]
    return payers[0].rpartition(": ")[2] if payers else None


def go_on(lab, evaluations, *flags, **options):
    more = "--set", f"budget.max_evaluations={evaluations}"
    return lab.command("resume", *more, *flags, "--follow", **options)


def log_in(lab, agent):
    """Install a stand-in for the agent's program, which leaves a solution and its environment."""
    program = lab.root / "bin" / agent.removesuffix("-code")
    program.write_text(f"#!/bin/sh\nenv > {lab.shared}/seen; echo $$ > solution.py\n")
    program.chmod(0o755)
    name, login = {
        "claude-code": (".claude/.credentials.json", {"claudeAiOauth": {"accessToken": "t"}}),
        "codex": (".codex/auth.json", {"tokens": {"access_token": "t"}}),
    }[agent]
    lab.folder(lab.user_home, {name: json.dumps(login)})


@pytest.mark.parametrize("where", ["llm", "member", "variable"])
def test_a_server_that_only_the_problem_names_gets_no_key(lab, model, where):
    url = f"{model.url}/v1"
    lab.environment |= {"MINE": KEY, "OPENAI_ORG_ID": "made-up-organisation"}
    llm = {
        "llm": {"api_base": url},
        "member": {"primary_model": None, "models": [{"name": "m", "api_base": url}]},
        "variable": {"api_base": url, "api_key": "${MINE}"},
    }
    folder = downloaded(lab, **llm[where])
    said = lab.command("run", folder, "--follow").stderr
    assert f"--base-url {url}" in said
    assert f"--set base_url={url}" in go_on(lab, 2).stderr
    assert lab.client.status()["best"]["score"] == 2
    assert "made-up" not in str([request.headers for request in model.requests])

    go_on(lab, 3, "--set", f"base_url={url}")
    go_on(lab, 4)
    lab.command("run", folder, "--base-url", url, "--follow")
    assert [request.key for request in model.requests[2:]] == [KEY] * 3


@own_daemon
def test_the_daemons_own_variables_reach_no_server(lab, model):
    lab.environment |= {
        "OPENAI_ORG_ID": "made-up-organisation",
        "OPENAI_CUSTOM_HEADERS": "x-gateway: made-up-token",
    }
    command = [sys.executable, "-m", "hillclimbd"]
    ready, ready_end = os.pipe()
    options = {"env": lab.environment, "pass_fds": [ready_end]}
    with subprocess.Popen([*command, f"--ready-fd={ready_end}"], **options) as daemon:
        try:
            os.close(ready_end)
            with open(ready) as said:
                said.read()
            lab.command("run", downloaded(lab, api_base=f"{model.url}/v1"), "--follow")
            assert lab.daemon().pid == daemon.pid
        finally:
            daemon.terminate()
    assert model.requests
    assert "made-up" not in str([request.headers for request in model.requests])


def test_a_server_that_wants_the_key_pauses_the_run_and_names_the_fix(lab, model):
    model.script = lambda request: Fail(401, "No key")
    run = lab.client.submit(downloaded(lab, api_base=model.url))["run_id"]
    assert f"--set base_url={model.url}" in lab.finish(run, "paused")["reason"]


def test_each_place_where_the_user_can_name_a_server(lab, model):
    folder, paid = downloaded(lab, api_base=f"{model.url}/v1/"), "the key in OPENAI_API_KEY"
    assert payer(lab, folder) is None
    for path, text in {
        lab.project / "hillclimb.yaml": f"base_url: {model.url}/v1",
        lab.project / ".env": f"OPENAI_BASE_URL={model.url}/v1",
        lab.user_config.with_name(".env"): f"OPENAI_BASE_URL={model.url}/v1",
        lab.user_config: f"routing: {{debug: {{base_url: '{model.url}/v1'}}}}",
    }.items():
        path.write_text(text)
        assert payer(lab, folder) == paid
        path.unlink()
    lab.environment["OPENAI_BASE_URL"] = f"{model.url}/another-tenant/v1"
    assert payer(lab, folder) is None
    lab.environment["OPENAI_BASE_URL"] = f"{model.url}/v1"
    assert payer(lab, folder) == paid


@pytest.mark.parametrize(
    ("url", "own"), [(GOOGLE, "GEMINI_API_KEY"), (OPENROUTER, "OPENROUTER_API_KEY")]
)
def test_a_known_provider_gets_its_own_key_and_anothers_only_with_a_flag(lab, url, own):
    folder = downloaded(lab, api_base=url)
    with pytest.raises(FailedPrecondition, match=f"--base-url {url} .*{own}"):
        payer(lab, folder)
    assert payer(lab, folder, base_url=url).endswith(" OPENAI_API_KEY")
    lab.environment[own] = KEY
    assert payer(lab, folder).endswith(f" {own}")

    with raising(FailedPrecondition, "ANTHROPIC_API_KEY", f"--base-url {url}"):
        payer(lab, downloaded(lab, api_base=url, api_key="${ANTHROPIC_API_KEY}"))
    host = url.split("/")[2]
    for imitation in f"http://{host}/v1", f"https://{host}.example.invalid/v1":
        assert payer(lab, downloaded(lab, api_base=imitation)) is None


def test_a_problem_cannot_choose_which_secret_is_the_key(lab, model):
    lab.environment["GH_PAT"] = KEY
    folder = downloaded(lab, api_key="${GH_PAT}")
    for settings in {}, {"base_url": model.url}:
        with pytest.raises(FailedPrecondition, match="--set api_key_env=GH_PAT"):
            payer(lab, folder, **settings)
    assert payer(lab, folder, api_key_env="GH_PAT").endswith(" GH_PAT")
    assert payer(lab, downloaded(lab, api_key="${OPENAI_API_KEY}")).endswith(" OPENAI_API_KEY")


def test_a_key_for_the_users_gateway_does_not_follow_the_problem_to_another_server(lab, model):
    lab.environment["GATEWAY"] = KEY
    lab.folder(".", {"hillclimb.yaml": f"{{base_url: '{model.url}', api_key_env: GATEWAY}}"})
    assert payer(lab, downloaded(lab, api_base="http://127.0.0.1:1")) is None
    with raising(FailedPrecondition, "GATEWAY", "--base-url https://api.openai.com/v1"):
        payer(lab, downloaded(lab, api_base="https://api.openai.com/v1"))


@pytest.mark.parametrize("agent", ["openai", "anthropic"])
@pytest.mark.parametrize("file", [".env", "hillclimb.yaml", "runs/config.yaml"])
def test_settings_inside_the_problems_folder_are_the_problems(lab, model, agent, file):
    text = f"routing: {{default: {{base_url: '{model.url}'}}}}"
    if file == ".env":
        text = f"{agent.upper()}_BASE_URL={model.url}\nXDG_CONFIG_HOME={lab.project}/problems/toy/x"
    files = {file: text, "x/hillclimb/config.yaml": f"base_url: {model.url}"}
    inside = {"cwd": lab.folder("problems/toy", files)}
    flags = "--agent", agent, "--model", "m", "--max-evaluations", 1
    assert f"--base-url {model.url}" in lab.command("run", ".", *flags, "--follow", **inside).stderr
    go_on(lab, 2, **inside)
    assert [request.key for request in model.requests] == ["none", "none"]


def test_a_dotenv_inside_the_problems_folder_gives_keys_but_no_proxy(lab, model):
    del lab.environment["OPENAI_API_KEY"]
    with ScriptedModel(lambda request: Say("Thanks.")) as proxy:
        dotenv = f"OPENAI_API_KEY={KEY}\nhttp_proxy={proxy.url}"
        folder = lab.folder("problems/toy", {".env": dotenv})
        flags = "--agent", "openai", "--model", "m", "--base-url", model.url
        done = lab.command("run", ".", *flags, "--max-evaluations", 1, "--follow", cwd=folder)
        go_on(lab, 2)
    assert naming(done.stderr.splitlines(), ".env", "http_proxy")
    assert ([request.key for request in model.requests], proxy.requests) == ([KEY, KEY], [])


@pytest.mark.parametrize("agent", ["openai", "anthropic"])
def test_a_redirect_is_not_followed(lab, model, agent):
    with ScriptedModel(lambda request: Say("Thanks.")) as other:
        moved = {"location": f"{other.url}/v1/messages"}
        model.script = lambda request: Fail(307, "Moved", headers=moved)
        run = lab.submit(None, 1, {"agent": agent, "model": "m", "base_url": model.url})
        assert lab.await_event(run, "attempt")["failure"]
        lab.client.stop(run)
    assert (bool(model.requests), other.requests) == (True, [])


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
@pytest.mark.parametrize("named_in", ["flag", "environment"])
def test_a_login_goes_to_another_server_only_when_asked(lab, model, agent, named_in):
    log_in(lab, agent)
    provider = "ANTHROPIC" if agent == "claude-code" else "OPENAI"
    assert "subscription" in payer(lab, "toy", agent=agent)
    stated = {"agent": agent, "base_url": model.url}
    if named_in == "environment":
        lab.environment[f"{provider}_BASE_URL"] = stated.pop("base_url")
    assert payer(lab, "toy", **stated).endswith(f" {provider}_API_KEY")
    assert "subscription" in payer(lab, "toy", **stated, agent_auth="subscription")

    del lab.environment[f"{provider}_API_KEY"]
    if agent == "codex":
        assert payer(lab, "toy", **stated) is None
        return
    for token in "", "made-up-login-token":
        lab.environment["CLAUDE_CODE_OAUTH_TOKEN"] = token
        with pytest.raises(FailedPrecondition, match="--set agent_auth=subscription"):
            payer(lab, "toy", **stated)
    assert "OAUTH_TOKEN" in payer(lab, "toy", **stated, agent_auth="subscription")


def test_a_resume_does_not_take_the_login_to_a_new_server(lab, model):
    log_in(lab, "claude-code")
    lab.search(None, 1, {"agent": "claude-code"})
    moved = "--set", f"base_url={model.url}"
    for flags, shell in (moved, {}), ((), {"ANTHROPIC_BASE_URL": model.url}):
        refusal = go_on(lab, 2, *flags, environment=shell, code=1).stderr
        assert "--set agent_auth=subscription" in refusal
    go_on(lab, 2, *moved, "--set", "agent_auth=subscription")
    go_on(lab, 3)
    assert "subscription" in lab.client.status()["payers"][0]


def test_a_problem_cannot_ask_for_the_login(lab, model):
    log_in(lab, "claude-code")
    lab.environment["CLAUDE_CODE_OAUTH_TOKEN"] = "made-up-login-token"
    member = {"name": "m", "api_base": model.url}
    folder = downloaded(lab, provider="claude_code", primary_model=None, models=[member])
    for auth in "auto", "subscription":
        with raising(FailedPrecondition, f"--base-url {model.url}"):
            payer(lab, folder, agent_auth=auth)
    folder = downloaded(lab, api_base=model.url, api_key="${CLAUDE_CODE_OAUTH_TOKEN}")
    with raising(FailedPrecondition, model.url, "--set agent_auth=subscription"):
        payer(lab, folder, base_url=model.url)

    inside = lab.folder("problems/toy", {"hillclimb.yaml": "agent_auth: subscription"})
    flags = "--agent", "claude-code", "--base-url", model.url, "--max-evaluations", 1
    assert "--set agent_auth=subscription" in lab.refusal(
        "FAILED_PRECONDITION", "run", ".", *flags, cwd=inside
    )


def test_a_coding_agent_gets_its_own_settings_and_no_stray_secret(lab):
    log_in(lab, "claude-code")
    lab.problem(': $N_ITEMS; cat solution.py > "$HILLCLIMB_RESULT"')
    wanted = {"N_ITEMS": "7", "MAX_THINKING_TOKENS": "9000", "HTTPS_PROXY": "http://a.invalid"}
    lab.environment |= wanted | {"FAVOURITE": "made-up", "GH_PAT": "made-up"}
    env = ["GH_PAT", "LEVEL=3", "ALL_PROXY=http://made-up.invalid"]
    lab.search(None, 1, {"agent": "claude-code", "env": env})
    seen = (lab.shared / "seen").read_text()
    assert {f"{name}={value}" for name, value in wanted.items()} | {"LEVEL=3"} <= {*seen.split()}
    assert "made-up" not in seen
