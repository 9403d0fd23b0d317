"""Settings as other tools spell them."""

import hashlib

import pytest
import yaml

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.runner.submission import other_tools_settings
from hillclimbd.runner.submission.settings_layers import Layers


@pytest.fixture
def read(tmp_path):
    def read(text):
        layers = Layers(tmp_path, {})
        return layers.check(yaml.safe_load(text), "f"), layers.warnings

    return read


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("{backend: codex, backend_auth: api-key}", "{agent: codex, agent_auth: api-key}"),
        ("routing: {draft: {backend: pi}}", "routing: {draft: {agent: pi}}"),
        ("search: {parallel_operators: 2}", "concurrency: {parallel_agents: 2}"),
        ("search: {trial_mode: parallel}", "concurrency: {parallel_replicates: 0}"),
        ("search: {policy: openevolve, num_drafts: 1}", "{strategy: evolve, greedy: {drafts: 1}}"),
        ("ensemble: {enabled: false}", "greedy: {ensemble: false}"),
        ("climber: greedy", "strategy: greedy"),
        ("climber: {selector_params: {debug: false}}", "debug_depth: 0"),
        ("climber: {params: {tune_budget: 2}, tuner: optuna}", "tuning: {budget: 2}"),
        ("climber: {memory: none, holdout: {top_k: 2}}", "{learning: off, holdout: {top_k: 2}}"),
        ("{allow_internet_for_agents: true, budget: {deadline: graceful}}", "{}"),
        ("{max_programs: '100', max_duration: 1d}", "budget: {max_evaluations: 99, total_s: 24h}"),
    ],
)
def test_what_carries_over(read, theirs, ours):
    assert read(theirs) == (read(ours)[0], [])


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("allow_internet_for_agents: false", "allow_internet_for_agents"),
        ("agent_context: {skip: [a], include_global: false}", "agent_context"),
        ("sandbox: {allow_hosts: [a]}", "sandbox.allow_hosts"),
        ("routing: {distill: {backend: pi, model: m}}", "routing.distill"),
        ("routing: {draft: {sampling: {top_p: 1, top_k: 2}}}", "routing.draft.sampling"),
        ("climber: {params: {tune_gate: best}}", "climber.params.tune_gate"),
        ("climber: {tuner: random}", "climber.tuner"),
        ("climber: my.module:Policy", "my.module:Policy"),
        ("operators: {draft_retrieval: false}", "operators"),
    ],
)
def test_what_does_not_draws_one_warning(read, text, named):
    layer, [warning] = read(text)
    assert layer == {}
    assert named in warning


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("climber: {tunner: optuna}", "Did you mean climber.tuner?"),
        ("budget: {stop_margn_s: 3}", "Did you mean budget.stop_margin_s?"),
        ("max_program: 3", "Did you mean max_programs?"),
        ("climer: greedy", "Did you mean climber?"),
        ("search: {n_trials: 3}", "evaluation.n_replicates belongs to the problem"),
        ("climber: gredy", "Did you mean greedy?"),
        ("climber: {params: {num_draftz: 2}}", "Did you mean num_drafts?"),
        ("budget: {deadline: hrad}", "Did you mean hard?"),
        ("max_programs: 1", "2 or more"),
    ],
)
def test_what_is_refused(read, text, cause):
    with pytest.raises(InvalidArgument) as refusal:
        read(text)
    assert cause in str(refusal.value)


def test_a_stock_policy_is_known_by_its_content(read, tmp_path, monkeypatch):
    monkeypatch.setitem(
        other_tools_settings._BUILT_IN_POLICIES, hashlib.sha256(b"stock\n").hexdigest(), "evolve"
    )
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/policy.py").write_bytes(b"stock\r\n")
    assert read("climber: mine") == ({"strategy": "evolve"}, [])
