"""Options that are given twice."""

import pytest

from hillclimb_client.commands.parser import parse
from hillclimbd.main import main as daemon_main


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("verify toy --solution a.py --solution b.py", "hillclimb compare --problem P A B"),
        ("verify toy -n 2 --repeat 3", "--repeat"),
        ("summit --to summit --to elsewhere", "--to"),
        ("report --out a.html --out=b.html", "--out"),
        ("run toy --name a --name b", "--name"),
        ("resume --budget 1m --budget 2m", "--budget"),
        ("wait --timeout 1m --timeout 2m", "--timeout"),
    ],
)
def test_two_values_are_a_usage_error(capsys, line, named):
    with pytest.raises(SystemExit, match="2"):
        parse(line.split())
    assert named in capsys.readouterr().err.splitlines()[-1]


def test_the_daemon_refuses_two_values_too(capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        daemon_main(["--config", f"{tmp_path}/a", "--config", f"{tmp_path}/b"])
    assert "--config" in capsys.readouterr().err.splitlines()[-1]


def test_the_same_value_twice_is_accepted():
    assert parse(["wait", "--timeout", "60", "--timeout", "1m"]).timeout == 60


def test_the_last_setting_wins_and_seeds_add_up():
    line = "run toy --budget 1m --budget 2m --seed-from a --seed-from b"
    arguments = parse(line.split())
    assert (arguments.settings, arguments.seed_from) == ({"budget.total_s": "2m"}, ["a", "b"])
