"""The command that compares two programs."""

from argparse import Namespace
from functools import partial

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import clip
from hillclimb_client.views import verdicts
from hillclimb_client.views.progress import showing_progress
from hillclimb_client.views.status_figures import objective
from hillclimb_client.views.text import report, warn

_WIDTH = 79


def compare(client: FullClient, arguments: Namespace) -> int:
    """Measure two commands, solutions or revisions in pairs, on leased cores."""
    options = {
        key: getattr(arguments, key) for key in ("pairs", "budget", "together", "cpus", "settings")
    }
    sides = arguments.rev or [arguments.a, arguments.b]
    if arguments.rev and (arguments.a or arguments.problem or len(sides) > 2):
        arguments.usage_error("give --rev once or twice, and no command, solution or --problem")
    if None in sides:
        arguments.usage_error("name A and B, or give --rev A")
    with showing_progress() as show:
        if arguments.rev:
            compared = client.compare_revisions(*sides, **options, on_progress=show)
        else:
            compared = client.compare(
                *sides, problem=arguments.problem, **options, on_progress=show
            )
    warn(compared["warnings"])
    names = clip(sides[0], _WIDTH), clip(sides[1], _WIDTH) if sides[1:] else "the working tree"
    report(compared, arguments.json, partial(verdicts.comparison, names=names))
    limit = arguments.fail_if_worse
    return int(limit is not None and _is_worse_by_more_than(compared, limit / 100))


def _is_worse_by_more_than(compared: Json, share: float) -> bool:
    """Without a ratio, no loss can be shown to be small."""
    if compared["verdict"] != "worse" or not (ratio := compared["ratio"]):
        return bool(compared["verdict"] == "worse")
    gain = partial(objective(compared).relative_gain, baseline=compared["a"]["median"])
    return max(gain(ratio["low"]), gain(ratio["high"])) < -share
