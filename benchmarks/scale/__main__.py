"""Measures the scheduler, start-up and `status` at scale, and prints a Markdown table."""

import argparse
import sys

from benchmarks.peers.tools.base import Failed
from benchmarks.report import print_head, print_row
from benchmarks.scale.latency import latency
from benchmarks.scale.scheduler import scheduler
from benchmarks.scale.startup import startup

# Each measure's arguments, which are also the flags, with their defaults.
SIZES = {
    scheduler: {"cores": 256, "users": 100, "waiters": 10_000, "turns": 20_000},
    startup: {"candidates": 100_000},
    latency: {"runs": 30, "calls": 300},
}
MEASURES = {measure.__name__: measure for measure in SIZES}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    for name, measure in MEASURES.items():
        group = parser.add_argument_group(name)
        for size, default in SIZES[measure].items():
            group.add_argument(
                f"--{size}", type=int, default=default, metavar="N", help="(%(default)s)"
            )
    stated = vars(parser.parse_args())

    print_head("Measure", "Figure")
    try:
        for measure in (MEASURES[name] for name in stated["only"]):
            for row in measure(**{size: stated[size] for size in SIZES[measure]}):
                print_row(*row)
    except Failed as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
