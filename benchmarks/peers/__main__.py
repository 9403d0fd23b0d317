"""Measures hillclimbd beside hillclimb 0.8.2 and OpenEvolve, and prints a Markdown table."""

import argparse
import dataclasses
import os
import sys
from pathlib import Path

import psutil

from benchmarks.peers.measures.handover import handover
from benchmarks.peers.measures.leases import leases
from benchmarks.peers.measures.resting import resting
from benchmarks.peers.measures.score import score
from benchmarks.peers.measures.status import status
from benchmarks.peers.measures.throughput import growth, throughput
from benchmarks.peers.options import Options
from benchmarks.peers.tools.base import PEERS_BIN, Failed
from benchmarks.peers.tools.hillclimb import Hillclimb
from benchmarks.peers.tools.openevolve import OpenEvolve
from benchmarks.peers.tools.ours import Ours
from benchmarks.report import print_head, print_row

TOOLS = {tool.name: tool for tool in (Ours, Hillclimb, OpenEvolve)}
MEASURES = {
    each.__name__: each for each in (score, throughput, growth, handover, resting, status, leases)
}


def _parse() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    for size in dataclasses.fields(Options)[1:]:
        flag, meaning = f"--{size.name.replace('_', '-')}", size.metadata["help"]
        parser.add_argument(
            flag, type=int, default=size.default, metavar="N", help=f"{meaning} (%(default)s)"
        )
    stated = vars(parser.parse_args())
    only, tools = stated.pop("only"), stated.pop("tools")
    if tools == ["openevolve"] and only != ["throughput"]:
        parser.error("OpenEvolve takes part in throughput alone: add `--only throughput`")
    if tools != ["ours"] and not PEERS_BIN.exists():
        parser.error("the peers are not installed: run `sh scripts/install_hillclimb.sh`")
    return only, Options(tuple(TOOLS[name] for name in tools), **stated)


def _leave_the_network() -> None:
    if [name for name, each in psutil.net_if_stats().items() if each.isup] != ["lo"]:
        script = Path(__file__).parents[2] / "scripts/loopback_only.py"
        os.execv(sys.executable, [sys.executable, script, sys.executable, *sys.orig_argv[1:]])


def main() -> None:
    only, options = _parse()
    _leave_the_network()
    print_head("Measure", "Ours", "Peer", "Target", "Result")
    try:
        for name in only:
            for row in MEASURES[name](options):
                print_row(*row.cells())
    except Failed as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
