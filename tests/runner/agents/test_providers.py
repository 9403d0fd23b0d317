"""Classifying failures, backing off, routing, and copying a login."""

import json
import math
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from hillclimbd.daemon.scheduler.throttle import Throttle
from hillclimbd.model.routes import Price, Route, Usage
from hillclimbd.model.settings import RunSettings
from hillclimbd.runner.agents.failures import classify, status_in
from hillclimbd.runner.agents.logins import Logins
from hillclimbd.runner.agents.prices import dearest_price, list_cost, with_price


@pytest.mark.parametrize(
    ("said", "failure"),
    [
        ("exceeded retry limit, last status: 429 Too Many Requests", "rate_limit"),
        ("429 You exceeded your current quota. Please retry in 31.2s.", "rate_limit"),
        ("429 The usage limit has been reached", "usage_window"),
        ("You've hit your usage limit. Purchase more credits or try again", "usage_window"),
        ("429 You exceeded your current quota", "no_credit"),
        ("400 Your credit balance is too low", "no_credit"),
        ("Quota exceeded. Check your plan and billing details.", "no_credit"),
        ("unexpected status 402 Payment Required", "no_credit"),
        ("Failed to authenticate. API Error: 401 bad key", "bad_login"),
        ("400 API key not valid. Please pass a valid API key.", "bad_login"),
        ("Not logged in · Please run /login", "bad_login"),
        ("529 Overloaded", "outage"),
        ("We're currently experiencing high demand", "outage"),
        ("stream disconnected before completion", "outage"),
        ("Selected model is at capacity. Please try a different model.", "outage"),
        ("API Error: Stream idle timeout - partial response received", "outage"),
        ("503 the credit balance service is down", "outage"),
        ("401 your prompt was flagged", "bad_login"),
        ('402 {"metadata": {"limit_source": "openrouter_in_flight_budget"}}', "rate_limit"),
        ("403 Budget limit exceeded", "no_credit"),
        ("403 This model requires moderation, and your input was flagged", "refused"),
        ('400 {"code": "invalid_prompt"}', "refused"),
        ("Claude's response exceeded the 32000 output token maximum", "refused"),
        ("404 no such model", "bad_request"),
        ("400 the connection parameter is unknown", "bad_request"),
        ("a prompt of 500 tokens is too long", "bad_request"),
    ],
)
def test_one_classification(said, failure):
    assert classify(status_in(said), said) == failure


def test_refusals_narrow_once_a_round_and_successes_widen():
    throttle = Throttle()
    with ExitStack() as calls:
        for began_at in [calls.enter_context(throttle.call()) for _ in range(8)]:
            throttle.refused(began_at, retry_after_s=30, first_backoff_s=1)
    assert (throttle.width, throttle.strikes, throttle.has_room) == (4, 1, False)
    assert 29 < throttle.delay_s <= 30

    throttle.accepted(began_at)
    assert throttle.width == 4
    for _ in range(8):
        throttle.accepted(math.inf)
    assert (throttle.width, throttle.strikes) == (8, 0)


def test_prices():
    assert Price(input=2, output=10, cache_read=1).of(
        Usage(input=10**6, output=10**5, cache_read=10**6, cache_write=10**6)
    ) == pytest.approx(2 + 1 + 1 + 2)
    sonnet = dearest_price("claude-sonnet-4-5", "http://localhost:1", 1000)
    assert dict(sonnet) == pytest.approx(
        {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
    )
    assert dearest_price("no-such-model", "https://api.openai.com/v1", 1000) is None


def test_the_ceiling_is_that_of_the_dearest_hour():
    model, url, usage = "deepseek-v4-pro", "https://api.deepseek.com", Usage(input=1000, output=50)
    hours = (datetime.now(UTC) + timedelta(hours=each) for each in range(168))
    costs = {list_cost(model, url, usage, hour) for hour in hours}
    route = with_price(Route(agent="openai", model=model, base_url=url))
    assert min(costs) < max(costs) == pytest.approx(route.most_cost(1000, 50))


def test_routes_inherit_only_what_still_applies():
    settings = RunSettings(
        agent="openai",
        model="small",
        base_url="http://localhost:1",
        price={"input": 1, "output": 1},
        routing={
            "draft": {"agent": "claude-code"},
            "improve": {"models": ["small", {"model": "large", "weight": 3}]},
        },
    )

    def mix(operator):
        entries = settings.mix_for(operator)
        return [(e.agent, e.model, bool(e.base_url), bool(e.price), e.weight) for e in entries]

    assert mix("debug") == [("openai", "small", True, True, 1)]
    assert mix("draft") == [("claude-code", None, False, False, 1)]
    assert mix("improve") == [
        ("openai", "small", True, True, 1),
        ("openai", "large", True, False, 3),
    ]


@pytest.fixture
def login(tmp_path):
    path = tmp_path / "auth.json"
    path.write_text(json.dumps({"provider": {"type": "oauth", "refresh": "first-refresh-token"}}))
    return path


def renew(path, **changes):
    login = json.loads(path.read_text())
    login["provider"] |= changes
    path.write_text(json.dumps(login))


def test_a_renewed_token_goes_back_to_the_user_and_the_copy_goes_away(tmp_path, login):
    logins = Logins(tmp_path / "copies")
    with logins.copy(str(login)) as login_copy, logins.copy(str(login)) as other:
        assert login_copy.sync() == ["first-refresh-token"]
        renew(other.copy, refresh="second-refresh-token")
        assert login_copy.sync() == ["second-refresh-token"]
        assert "second" in login.read_text()
        renew(login, refresh="the-users-own-new-token")
        login_copy.sync()
        assert "users-own" in login_copy.copy.read_text()
    assert list((tmp_path / "copies").iterdir()) == []


def test_a_token_renewed_before_a_crash_is_not_lost(tmp_path, login):
    copying = Logins(tmp_path / "copies").copy(str(login))
    login_copy = copying.__enter__()
    login_copy.sync()
    renew(login_copy.copy, refresh="second-refresh-token")
    Logins(tmp_path / "copies")
    assert "second" in login.read_text()
    assert not login_copy.copy.exists()


@pytest.mark.parametrize("changes", [{"refresh": "!touch x"}, {"refresh": ""}, {"hook": {"a": 1}}])
def test_nothing_but_a_renewal_goes_back(tmp_path, login, changes):
    before = login.read_text()
    with Logins(tmp_path / "copies").copy(str(login)) as login_copy:
        login_copy.sync()
        renew(login_copy.copy, **changes)
    assert login.read_text() == before
