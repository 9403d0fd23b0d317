"""The commands and their flags."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from hillclimb_client.commands import control, look, machine, solutions
from hillclimb_client.durations import parse_duration
from hillclimb_client.protocol import RELEASE

# A flag, its setting, the name of its value, and its help. The daemon checks the values.
_SCORING_FLAGS = (
    (
        "--parallel-replicates",
        "concurrency.parallel_replicates",
        "P",
        "replicates of a trial at once; 0 means all (default 0)",
    ),
    ("--solution-cpus", "concurrency.solution_cpus", "C", "cores for each replicate (default 1)"),
    (
        "--solution-memory",
        "concurrency.solution_memory",
        "SIZE",
        "reserved for each replicate, and its cap: 512M, 4G",
    ),
    ("--solution-gpus", "concurrency.solution_gpus", "G", "GPUs for each replicate (default 0)"),
)
_SEARCH_FLAGS = (
    ("--parallel-searches", "concurrency.parallel_searches", "N", "searches (default 1)"),
    (
        "--parallel-agents",
        "concurrency.parallel_agents",
        "M",
        "jobs in each search (default 1; 10 with a direct model)",
    ),
    (
        "--concurrency",
        "concurrency.parallel_agents",
        "M",
        "the same: 1 to 30, auto, sequential (1), focused (4), balanced (10) or broad (20)",
    ),
    *_SCORING_FLAGS,
    ("--budget", "budget.total_s", "D", "time for each search: 90s, 10m, 1h30m"),
    ("--max-evaluations", "budget.max_evaluations", "K", "trials for each search"),
    ("--target", "budget.target", "SCORE", "end the run once this score is reached"),
    ("--max-cost", "budget.max_cost_usd", "USD", "dollars for the whole run"),
    (
        "--agent",
        "agent",
        "NAME",
        "mutate (the default), command, claude-code, codex, pi, openai or anthropic",
    ),
    ("--model", "model", "NAME", "the model that the agent uses"),
    ("--base-url", "base_url", "URL", "the model's server, such as http://localhost:11434/v1"),
    ("--agent-command", "agent_command", "CMD", "a shell command that edits solution.py"),
    ("--strategy", "strategy", "NAME", "greedy (the default) or evolve"),
)

_PROBLEM_HELP = "a folder, a problem.yaml, a name under problems/, or a bundled name"
_CANDIDATE_HELP = "such as c003, s2/c003 or best"


class _Setting(argparse.Action):
    """Collects flags and `--set KEY=VALUE` in one mapping, where the last one wins."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        key, value = self.const, values if self.nargs is None else "off"
        if not key:
            key, equals, value = values.partition("=")
            if not equals:
                parser.error(f"--set takes KEY=VALUE, such as budget.total_s=90s, not {values!r}")
            value = None if value == "null" else value
        namespace.settings = {**namespace.settings, key.strip(): value}


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _add_settings(command: argparse.ArgumentParser, flags: Sequence[tuple[str, ...]]) -> None:
    command.set_defaults(settings={})
    set_flag = ("--set", "", "KEY=VALUE", "any run setting; repeatable")
    for flag, key, value, text in (*flags, set_flag):
        command.add_argument(
            flag, action=_Setting, dest="settings", const=key, metavar=value, help=text
        )


def _add_starting(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--follow", "--no-detach", "-f", action="store_true", help="show progress to the end"
    )
    command.add_argument("--queue", action="store_true", help="wait if too many runs are active")


def _add_run(command: argparse.ArgumentParser) -> None:
    text = "an id, a unique prefix, or latest (the default)"
    command.add_argument("run", metavar="RUN", nargs="?", default="latest", help=text)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="hillclimb",
        description="Search for better programs, on cores that nothing else is using.",
        epilog="To begin: hillclimb run heilbronn-convex-13 --budget 1m --follow",
    )
    parser.add_argument("--version", action="version", version=f"hillclimb {RELEASE}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(
        name: str,
        function: Callable[..., int | None],
        aliases: Sequence[str] = (),
        to: Any = commands,
    ) -> argparse.ArgumentParser:
        # Abbreviations would stop working whenever a release adds a flag.
        command: argparse.ArgumentParser = to.add_parser(
            name,
            aliases=aliases,
            help=function.__doc__,
            description=function.__doc__,
            allow_abbrev=False,
        )
        command.add_argument("--json", action="store_true", help="print JSON and nothing else")
        command.set_defaults(command=function)
        return command

    submit = add("submit", control.submit, aliases=["run"])
    submit.add_argument("problem", metavar="PROBLEM", help=_PROBLEM_HELP)
    _add_starting(submit)
    _add_settings(submit, _SEARCH_FLAGS)
    submit.add_argument(
        "--seed-from", metavar="F", action="append", default=[], help="a program to start from"
    )
    for part in "holdout", "learning":
        submit.add_argument(
            f"--no-{part}",
            action=_Setting,
            dest="settings",
            const=f"{part}.enabled",
            nargs=0,
            help=f"turn {part} off",
        )
    submit.add_argument("--name", help="for the run's id (default: the problem's)")

    wait = add("wait", control.wait)
    _add_run(wait)
    wait.add_argument("--timeout", metavar="D", type=_duration, help="give up, with exit code 124")

    add("list", look.list_runs).add_argument(
        "--all", action="store_true", help="every user's runs, for an admin"
    )
    _add_run(add("status", look.status))

    show = add("show", look.show)
    _add_run(show)
    show.add_argument("candidate", metavar="CANDIDATE", nargs="?", help=_CANDIDATE_HELP)

    logs = add("logs", look.logs)
    _add_run(logs)
    logs.add_argument("candidate", metavar="CANDIDATE", nargs="?", help=_CANDIDATE_HELP)
    journal = add("journal", look.journal)
    _add_run(journal)
    for command in logs, journal:
        command.add_argument("--follow", "-f", action="store_true", help="go on as more comes")

    stop = add("stop", control.stop)
    _add_run(stop)
    stop.add_argument("--graceful", action="store_true", help="let the jobs in flight finish")
    stop.add_argument("--all", action="store_true", help="all of your active runs")

    resume = add("resume", control.resume)
    _add_run(resume)
    resume.add_argument("--budget", metavar="D", help="go on for this long from now")
    _add_starting(resume)
    _add_settings(resume, ())

    change = add("set", control.change)
    change.add_argument(
        "words", metavar="[RUN] KEY=VALUE", nargs="+", help="such as concurrency=4 or budget=2h"
    )

    remove = add("rm", control.remove)
    remove.add_argument("run", metavar="RUN", help="an id, a unique prefix, or latest")
    remove.add_argument("--best", action="store_true", help="remove its best/ folders too")

    verify = add("verify", solutions.verify)
    verify.add_argument("problem", metavar="PROBLEM", help=_PROBLEM_HELP)
    verify.add_argument("--solution", metavar="F", help="default: the baseline")
    verify.add_argument(
        "--repeat", "-n", metavar="N", type=int, help="default: the problem's replicates"
    )
    verify.add_argument("--holdout", action="store_true", help="also run the hidden split")
    _add_settings(verify, _SCORING_FLAGS)

    summit = add("summit", solutions.summit)
    summit.add_argument("problem", metavar="PROBLEM", nargs="?", help="default: the latest run's")
    summit.add_argument("--to", metavar="DIR", default="summit", help="default: summit")

    add("try", solutions.try_solution)
    add("doctor", machine.doctor)
    add("ps", machine.ps).add_argument(
        "--usage", action="store_true", help="show each user's core-hours and agent-hours"
    )
    add("metrics", machine.metrics)
    actions = commands.add_parser("daemon", help="Start, stop or ask the daemon itself.")
    daemon = actions.add_subparsers(metavar="ACTION", required=True)
    add("start", machine.start, to=daemon)
    add("status", machine.status, to=daemon)
    add("reload", machine.reload, to=daemon)
    add("stop", machine.stop, to=daemon).add_argument(
        "--drain", action="store_true", help="let agent calls finish first"
    )
    return parser.parse_args(argv)
