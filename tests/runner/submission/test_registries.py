"""The names and settings of agents and strategies are checked at submit."""

import pytest
from harness import shared_daemon

from hillclimb_client.protocol.errors import InvalidArgument

pytestmark = shared_daemon


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"agent": "codx"}, "agent .*'codex'.*'codx'"),
        ({"routing.draft.agent": "codx"}, "routing.draft.agent .*'codex'"),
        ({"models": [{"agent": "codx"}]}, "models.0.agent .*'codex'"),
        ({"strategy": "gredy"}, "strategy.* greedy.*'gredy'"),
        ({"evolve.islands": 101}, "evolve.islands .*100"),
        ({"greedy.draft": 1}, "greedy.drafts"),
        ({"islands": 2}, "evolve.islands"),
    ],
)
def test_a_bad_name_or_setting_is_refused_with_the_right_one(lab, settings, named):
    lab.problem()
    with pytest.raises(InvalidArgument, match=named):
        lab.client.dry_run("toy", settings)


def test_aliases_and_the_settings_of_strategies_are_resolved(lab):
    lab.problem()
    stated = {"agent": "dummy", "routing.debug.agent": "dummy", "evolve.islands": "2"}
    settings = lab.client.dry_run("toy", stated)["settings"]
    assert settings["agent"] == settings["routing"]["debug"]["agent"] == "mutate"
    assert (settings["evolve"]["islands"], settings["greedy"]["stall"]) == (2, 8)
