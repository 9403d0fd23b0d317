"""The flags that set run settings. The daemon checks their values."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

from hillclimb_client.commands.completion import Completer, among, choices, files
from hillclimb_client.protocol.wording import parse_setting


class Flag(NamedTuple):
    names: str
    setting: str
    # Empty for a switch.
    value: str
    help: str
    completer: Completer = among()


SCORING = (
    Flag(
        "--parallel-replicates",
        "concurrency.parallel_replicates",
        "P",
        "replicates of a trial at once; 0 means all (default 0)",
    ),
    Flag("--solution-cpus", "concurrency.solution_cpus", "C", "cores for each (default 1)"),
    Flag(
        "--solution-memory",
        "concurrency.solution_memory",
        "SIZE",
        "reserved for each, and its cap: 512M, 4G",
    ),
    Flag("--solution-disk", "concurrency.solution_disk", "SIZE", "what each may write: 500M, 20G"),
    Flag("--solution-gpus", "concurrency.solution_gpus", "G", "GPUs for each (default 0)"),
    Flag("--cluster", "cluster.address", "ADDRESS", "a Dask scheduler, such as tcp://head:8786"),
)
LIMITS = (
    Flag("--budget --max-duration", "budget.total_s", "D", "time for each search: 90s, 10m, 1h30m"),
    Flag("--max-evaluations", "budget.max_evaluations", "K", "trials for each search"),
    Flag("--max-programs", "max_programs", "K", "the same, with the baseline counted"),
    Flag("--max-cost", "budget.max_cost_usd", "USD", "dollars for the whole run"),
    Flag("--target", "budget.target", "SCORE", "end the run once this score is reached"),
)
AGENTS = (
    Flag(
        "--agent --backend",
        "agent",
        "NAME",
        "such as mutate (the default), command, claude-code or openai; `doctor` lists the models",
        choices,
    ),
    Flag("--model", "model", "NAME", "the model that the agent uses"),
    Flag("--base-url", "base_url", "URL", "the model's server, such as http://localhost:11434/v1"),
    Flag("--agent-command", "agent_command", "CMD", "a shell command that edits the candidate"),
)
SEARCH = (
    Flag("--parallel-searches", "concurrency.parallel_searches", "N", "searches (default 1)"),
    Flag(
        "--parallel-agents --parallel-operators",
        "concurrency.parallel_agents",
        "M",
        "jobs in each search (default 1; 10 with a direct model)",
    ),
    Flag(
        "--concurrency",
        "concurrency.parallel_agents",
        "M",
        "the same: 1 to 30, auto, sequential (1), focused (4), balanced (10) or broad (20)",
        among("auto", "sequential", "focused", "balanced", "broad"),
    ),
    Flag("--strategy", "strategy", "NAME", "greedy (the default), evolve, or a FILE.py", choices),
    Flag("--climber", "climber", "FILE", "a built-in policy of hillclimb, in place of --strategy"),
)
GOALS = (
    Flag(
        "--require", "require", "LIMIT", "such as 'model_kb <= 400' or 'wall_s <= 1.1x'; repeatable"
    ),
    Flag("--objective", "objectives", "NAME:min|max", "a further objective; repeatable"),
)
MEASURING = (
    Flag("--bench", "optimize.bench", "CMD", "the benchmark; its running time is the score"),
    Flag("--build", "optimize.build", "CMD", "runs once for each version, and is not timed"),
    Flag("--setup", "optimize.setup", "CMD", "runs once in each copy, with the network"),
    Flag("--metric", "optimize.metric", "NAME", "read the score from the benchmark's output"),
    Flag("--maximize", "optimize.maximize", "", "a higher metric is better"),
)
OPTIMIZING = (
    Flag("--test", "optimize.test", "CMD", "must pass on each candidate"),
    Flag("--edit", "optimize.edit", "GLOB", "what may change, as in .gitignore; repeatable"),
    Flag("--goal", "optimize.goal", "TEXT", "what agents should know, or aim for"),
    Flag("--profile", "optimize.profile", "CMD", "agents are shown its output"),
    Flag(
        "--holdout-bench", "optimize.holdout_bench", "CMD", "a hidden workload that must gain too"
    ),
    Flag("--any-output", "optimize.any_output", "", "let the benchmark's output change"),
    Flag("--no-review", "optimize.no_review", "", "have no model review changes for gaming"),
    Flag("--no-trim", "optimize.no_trim", "", "keep the parts of the result that gain nothing"),
)
OTHER_TOOLS = (
    Flag("--program", "program", "FILE", "the initial program", files),
    Flag("--evaluator", "evaluator", "FILE[:FUNCTION]", "what scores it", files),
    Flag("--config", "config", "FILE", "that tool's configuration, or its launch script", files),
)
ANY = (
    Flag("--env", "env", "NAME[=VALUE]", "one more variable for verifiers and tests; repeatable"),
    Flag("--set", "", "KEY=VALUE", "any run setting; repeatable"),
)


class _Setting(Action):
    """Collects flags and `--set KEY=VALUE` in one mapping, where the last one wins."""

    completer: Completer

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        key, value = self.const, values
        if self.nargs == 0:
            value = (
                "off" if key.endswith(".enabled") and (option or "").startswith("--no-") else "on"
            )
        elif key in ("optimize.edit", "require", "objectives"):
            value = [*_listed(namespace.settings.get(key, [])), values]
        elif not key:
            if "=" not in values:
                parser.error(f"--set takes KEY=VALUE, such as budget.total_s=90s, not {values!r}")
            key, value = parse_setting(values)
        elif key == "env":
            name, sign, value = values.partition("=")
            if not name or "." in name:
                parser.error(f"--env takes NAME or NAME=VALUE, and {name!r} is not a name")
            key, value = f"env.{name}", value if sign else None
        elif key == "climber" and key in namespace.settings:
            parser.error("a run has one strategy; submit once for each --climber")
        namespace.settings = {**namespace.settings, key: value}


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def add(group: Any, flags: Sequence[Flag]) -> None:
    group.set_defaults(settings={})
    for flag in flags:
        action = group.add_argument(
            *flag.names.split(),
            action=_Setting,
            dest="settings",
            const=flag.setting,
            metavar=flag.value,
            nargs=None if flag.value else 0,
            help=flag.help,
        )
        action.completer = flag.completer


def add_other_tools(command: ArgumentParser) -> None:
    add(command.add_argument_group("another tool's files, if they are not found"), OTHER_TOOLS)


def add_switch(group: Any, name: str, text: str) -> None:
    names = f"--no-{name}", f"--{name}"
    setting = f"{name}.enabled"
    group.add_argument(*names, action=_Setting, dest="settings", const=setting, nargs=0, help=text)
