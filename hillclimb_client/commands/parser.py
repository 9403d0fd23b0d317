"""The commands and their arguments. A group of commands is imported only when it is needed."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from hillclimb_client.commands import completion
from hillclimb_client.protocol.argparse_actions import SingleValue
from hillclimb_client.protocol.durations import parse_duration
from hillclimb_client.protocol.version import RELEASE
from hillclimb_client.views.runs import FIRST_RUN

_PROBLEM = "a folder, a problem.yaml, a name under problems/, or a bundled name"
_RUN = "an id, a unique prefix, its name, or latest"
_CANDIDATE = "such as c003, s2/c003 or best"
_JOBS = {
    "Make a repository faster": "optimize diff apply",
    "Search on a problem": "submit verify summit problem init",
    "Measure and compare": "compare exec study",
    "Follow runs": "status watch list show front logs journal report wait",
    "Steer runs": "hint add focus reject set stop resume rm",
    "Extend it": "strategy prompt skill try",
    "The machine": "ps top doctor metrics daemon completion",
}
_COMPLETERS = {
    "RUN": completion.runs,
    "PROBLEM": completion.problems,
    "CANDIDATE": completion.among("best"),
}


class _Help(argparse.HelpFormatter):
    """Wraps the text as usual, and leaves each example on its line."""

    def __init__(self, prog: str) -> None:
        # Each argument that is added makes one of these, and finding the width loads `shutil`.
        super().__init__(prog, width=_columns() - 2)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if "\n" in text else super()._fill_text(text, width, indent)


class _CommandLine(argparse.Action):
    """Takes all the remaining words, with or without `--` before them."""

    def __call__(self, parser: Any, namespace: Any, values: Any, _option: Any = None) -> None:
        if not (words := values[1:] if values[:1] == ["--"] else values):
            parser.error("name a command to run, as in `hillclimb exec -- python train.py`")
        setattr(namespace, self.dest, words)


class _Command(argparse.ArgumentParser):
    def word(self, name: str, text: str, **options: Any) -> "_Command":
        action: Any = self.add_argument(name.lower(), metavar=name, help=text, **options)
        if name in _COMPLETERS:
            action.completer = _COMPLETERS[name]
        return self

    def run(self) -> "_Command":
        return self.word("RUN", f"{_RUN} (the default)", nargs="?", default="latest")

    def switch(self, names: str, text: str) -> "_Command":
        self.add_argument(*names.split(), action="store_true", help=text)
        return self

    def option(self, names: str, value: str, text: str, **options: Any) -> "_Command":
        options.setdefault("action", SingleValue)
        self.add_argument(*names.split(), metavar=value, help=text, **options)
        return self


class _Program(argparse.ArgumentParser):
    commands: "_Commands"

    def format_help(self) -> str:
        """List the commands by job, where argparse has one long list."""
        import textwrap  # Only help needs it.

        lines = [self.format_usage(), self.description or ""]
        for job, names in _JOBS.items():
            lines.append(f"\n{job}:")
            for name in names.split():
                aliases = (
                    n
                    for n, each in self.commands.by_name.items()
                    if each is self.commands.by_name[name]
                )
                start = f"  {', '.join(aliases):<13}"
                text = self.commands.by_name[name].description or ""
                lines.append(
                    textwrap.fill(
                        text,
                        _columns() - 2,
                        initial_indent=start,
                        subsequent_indent=" " * len(start),
                    )
                )
        return "\n".join(
            [*lines, "", "`hillclimb COMMAND --help` tells more.", "", f"{self.epilog}\n"]
        )


class _Commands:
    def __init__(self, parser: argparse.ArgumentParser, word: str) -> None:
        self._choices = parser.add_subparsers(metavar=word, required=True, parser_class=_Command)
        self.by_name = self._choices.choices

    def add(
        self, names: str, function: Callable[..., int | None], *examples: str, json: bool = True
    ) -> _Command:
        command = self._parser(names, function.__doc__, examples)
        command.set_defaults(command=function)
        return command.switch("--json", "print JSON and nothing else") if json else command

    def group(self, name: str, text: str, example: str) -> "_Commands":
        return _Commands(self._parser(name, text, [example]), "ACTION")

    def _parser(self, names: str, text: str | None, examples: Sequence[str]) -> _Command:
        name, *aliases = names.split()
        lines = (each if "hillclimb " in each else f"hillclimb {each}" for each in examples)
        return self._choices.add_parser(
            name,
            aliases=aliases,
            help=text,
            description=text,
            epilog="\n  ".join(["examples:" if examples[1:] else "example:", *lines]),
            formatter_class=_Help,
            # Abbreviations would stop working whenever a release adds a flag.
            allow_abbrev=False,
        )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    words = sys.argv[1:] if argv is None else argv
    parser = build(words[0] if words else None)
    completion.answer_the_shell(parser)
    arguments, rest = parser.parse_known_args(words)
    # Before Python 3.12, argparse gives up on optional words that come after an option.
    for name in [
        each for each in ("a", "b", "candidate", "text") if getattr(arguments, each, "") is None
    ]:
        if rest and not rest[0].startswith("-"):
            setattr(arguments, name, rest.pop(0))
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def build(wanted: str | None = None) -> argparse.ArgumentParser:
    """With `wanted`, other commands may be left out: adding all takes longer than a `status`."""
    parser = _Program(
        prog="hillclimb",
        description="Search for better programs, on cores that nothing else is using.",
        epilog=f"example:\n  hillclimb {FIRST_RUN}",
        formatter_class=_Help,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hillclimb {RELEASE}")
    commands = parser.commands = _Commands(parser, "COMMAND")
    frequent = _add_inspecting, _add_control, _add_machine
    groups = (
        _add_starting,
        _add_inspecting,
        _add_control,
        _add_steering,
        _add_solutions,
        _add_exec,
        _add_set_up,
    )
    for add in frequent if wanted else (*groups, _add_machine):
        add(commands)
        if wanted in commands.by_name:
            return parser
    return build() if wanted else parser


def _add_starting(commands: _Commands) -> None:
    from hillclimb_client.commands import flags, starting, study

    submit = commands.add(
        "submit run",
        starting.submit,
        FIRST_RUN,
        "submit problems/mine --agent claude-code --concurrency 4 --max-cost 5",
    )
    submit.word("PROBLEM", f"{_PROBLEM}; or a suite file")
    optimize = commands.add(
        "optimize",
        starting.optimize,
        "optimize --test 'pytest -q' --bench 'python bench.py' --agent claude-code --max-cost 5 -f",
        "optimize --build 'make' --bench './bench' --edit 'src/**' --dry-run",
    )
    optimize.word(
        "PATH", "a Git repository, or a folder in one (default: .)", nargs="?", default="."
    )
    flags.add(optimize.add_argument_group("the repository"), flags.MEASURING + flags.OPTIMIZING)
    submit.switch("--dry-run", "show the settings, their sources and the cores, and start nothing")
    optimize.switch("--dry-run", "build, test and time the baseline, and start no search")
    trials = commands.add(
        "study",
        study.study,
        "study circle-packing --vary strategy=greedy,evolve --repeat 5 --budget 1m",
    )
    trials.word("PROBLEM", _PROBLEM, nargs="+")
    trials.option(
        "--vary", "KEY=A,B", "a setting and its values; repeatable", action="append", default=[]
    )
    trials.option("--repeat", "N", "runs of each combination (default 5)", type=int, default=5)
    trials.switch("--dry-run", "check and list the combinations, and start nothing")
    resume = commands.add("resume", starting.resume, "resume latest --budget 30m").run()
    resume.option("--budget", "D", "go on for this long from now")
    for command in submit, optimize, resume, trials:
        command.switch("--follow -f --no-detach", "show progress to the end; Ctrl-C detaches")
        command.add_argument("--detach", dest="follow", action="store_false", help="return at once")
        command.switch("--queue", "wait if too many runs are active, as a study always does")
        flags.add(command, flags.ANY)
    trials.set_defaults(follow=True)

    for command, seed in (submit, "a program"), (optimize, "a patch"), (trials, "a program"):
        command.option("--name", "NAME", "for the id of the run or the study")
        flags.add(command.add_argument_group("limits"), flags.LIMITS)
        flags.add(command.add_argument_group("what else counts"), flags.GOALS)
        flags.add(command.add_argument_group("the agent"), flags.AGENTS)
        flags.add(search := command.add_argument_group("the search"), flags.SEARCH)
        search.add_argument(
            "--seed-from", metavar="F", action="append", default=[], help=f"{seed} to start from"
        )
        flags.add_switch(search, "holdout", "leave out the problem's hidden split, or use it")
        flags.add_switch(search, "learning", "keep lessons out of prompts, or pass them on")
        flags.add(command.add_argument_group("replicates"), flags.SCORING)
    flags.add_other_tools(submit)
    flags.add_other_tools(trials)


def _add_inspecting(commands: _Commands) -> None:
    from hillclimb_client.commands import inspect_runs, live, report

    listing = commands.add("list", inspect_runs.list_runs, "list")
    listing.switch("--all", "every user's runs, for an admin")
    commands.add("status", inspect_runs.status, "status", "status 20260301 --json").run()
    show = commands.add("show", inspect_runs.show, "show", "show latest s2/c003").run()
    logs = commands.add("logs", inspect_runs.logs, "logs -f", "logs latest c003").run()
    for command in show, logs:
        command.word("CANDIDATE", _CANDIDATE, nargs="?")
    show.switch("--code", "print its files, even where its diff is shorter")
    commands.add("front", inspect_runs.front, "front").run()
    journal = commands.add("journal", inspect_runs.journal, "journal latest > events.jsonl").run()
    for command in logs, journal:
        command.switch("--follow -f", "go on as more comes")
    page = commands.add(
        "report", report.write_report, "report", "report greedy evolve --out both.html"
    )
    page.word("RUN", f"{_RUN}, or a study's id (default: the latest run or study)", nargs="*")
    page.option("--out", "F", "default: the run's id with .html, in the current folder")
    commands.add("watch", live.watch, "watch", json=False).word("RUN", _RUN, nargs="?")


def _add_control(commands: _Commands) -> None:
    from hillclimb_client.commands import control

    wait = commands.add("wait", control.wait, "wait latest --timeout 1h").run()
    wait.option("--timeout", "D", "give up, with exit code 124", type=_duration)
    stop = commands.add("stop", control.stop, "stop latest --graceful").run()
    stop.switch("--graceful", "let the jobs in flight finish")
    stop.switch("--all", "all of your active runs")
    change = commands.add("set", control.change, "set latest concurrency=4 budget=2h")
    words: Any = change.add_argument(
        "words", metavar="[RUN] KEY=VALUE", nargs="+", help="budget.*, or the concurrency"
    )
    words.completer = completion.runs
    remove = commands.add("rm", control.remove, "rm latest").word("RUN", _RUN)
    remove.switch("--best", "remove its best/ and record/ folders too")


def _add_steering(commands: _Commands) -> None:
    from hillclimb_client.commands import steering

    examples = "hint latest 'Try a lookup table'", "hint latest --list", "hint latest --remove 1"
    hint = commands.add("hint", steering.hint, *examples).word("RUN", _RUN)
    hint.word("TEXT", "for every later prompt", nargs="?")
    hint.switch("--list", "show the run's hints")
    hint.option("--remove", "N", "take out the hint with this number", type=int)
    add = commands.add("add", steering.add, "add latest mine.py", "add latest idea.patch")
    add.word("RUN", _RUN).word("PATH", "a file, a folder or a patch")
    focus = commands.add("focus", steering.focus, "focus latest c007", "focus latest --off")
    focus.word("RUN", _RUN).word("CANDIDATE", _CANDIDATE, nargs="?")
    focus.switch("--off", "build on any candidate again")
    reject = commands.add(
        "reject", steering.reject, "reject latest c007 --why 'It reads the labels'"
    )
    reject.word("RUN", _RUN).word("CANDIDATE", _CANDIDATE)
    reject.option("--why", "TEXT", "what agents must not do, also in later runs")
    reject.switch("--undo", "take a rejection back")


def _add_solutions(commands: _Commands) -> None:
    from hillclimb_client.commands import changes, compare, flags, solutions

    diff = commands.add("diff", changes.diff, "diff", "diff c003", "diff latest c001 c003").run()
    diff.word("A", f"a candidate, {_CANDIDATE}; alone, it is compared with its parent", nargs="?")
    diff.word("B", "a candidate to compare A with", nargs="?")
    apply = commands.add("apply", changes.apply, "apply", "apply --here").run()
    apply.word("CANDIDATE", f"{_CANDIDATE} (the default)", nargs="?")
    apply.option("--branch", "NAME", "default: hillclimb/ and the run's id")
    apply.switch("--here", "change the working tree, and make no commit")
    apply.switch("--force", "also without a confirmed gain")
    verify = commands.add(
        "verify", solutions.verify, "verify circle-packing --solution mine.py --repeat 5"
    )
    verify.word("PROBLEM", _PROBLEM)
    to_compare = "To score two solutions, use `hillclimb compare --problem P A B`."
    verify.option("--solution", "F", "default: the baseline", advice=to_compare)
    verify.option("--repeat -n", "N", "default: the problem's replicates", type=int)
    verify.switch("--holdout", "also run the hidden split")
    flags.add(verify, flags.ANY)
    flags.add(verify.add_argument_group("replicates"), flags.SCORING)
    flags.add_other_tools(verify)
    pair = commands.add(
        "compare",
        compare.compare,
        "compare 'python old.py' 'python new.py'",
        "compare --together --fail-if-worse 2 ./before ./after",
        "compare --problem count-inversions mine.py summit",
        "compare --rev main --build make --bench ./bench",
    )
    pair.word("A", "a shell command; with --problem, a solution's file or folder", nargs="?")
    pair.word("B", "the one that the verdict is said of", nargs="?")
    pair.option(
        "--rev",
        "REV",
        "a revision as A, then one as B (default: the working tree)",
        action="append",
    )
    flags.add(pair.add_argument_group("with --rev"), flags.MEASURING)
    pair.set_defaults(usage_error=pair.error)
    pair.option("--problem", "PROBLEM", _PROBLEM)
    pair.option("--budget", "D", "stop after this long, or once sure (default 30s)", type=_duration)
    pair.option("--pairs", "N", "measure this many pairs instead", type=int)
    pair.switch("--together", "run each pair at once on one core, and compare CPU times")
    pair.option("--cpus", "C", "cores for each run (default 1)", type=int)
    worse = "exit with 1 if B is shown to be worse by more than this"
    pair.option("--fail-if-worse", "PERCENT", worse, type=_percent)
    flags.add(pair, flags.ANY)
    flags.add_other_tools(pair)
    summit = commands.add("summit", solutions.summit, "summit circle-packing --to winner")
    summit.word("PROBLEM", "default: the latest run's", nargs="?")
    summit.option("--to", "DIR", "default: summit", default="summit")
    summit.option("--candidate", "CANDIDATE", "one run's candidate instead, such as from `front`")
    summit.option("--run", "RUN", "look only at this run (default for --candidate: the latest)")
    commands.add("try", solutions.try_solution, "try")


def _add_exec(commands: _Commands) -> None:
    from hillclimb_client.commands import execute

    examples = "exec -- ./benchmark", "exec --cpus 4 --gpus 1 --memory 16G -- python train.py"
    run = commands.add("exec", execute.run, *examples, json=False)
    run.usage = "%(prog)s [-h] [--cpus C] [--gpus G] [--memory SIZE] -- CMD..."
    run.option("--cpus", "C", "cores (default 1)", type=int, default=1)
    run.option("--gpus", "G", "GPUs (default 0)", type=int, default=0)
    run.option("--memory", "SIZE", "reserved for it, and its cap: 512M, 4G")
    text = "the program and its arguments"
    run.add_argument("argv", metavar="CMD", nargs="...", action=_CommandLine, help=text)


def _add_set_up(commands: _Commands) -> None:
    from hillclimb_client.commands import extending, machine, project

    init = commands.add("init", project.init, "init")
    init.word("FOLDER", "default: the current one", nargs="?", default=".")
    problem = commands.group("problem", "List, copy or write problems.", "problem new mine")
    problem.add("list", project.list_problems, "problem list")
    problem.add("get", project.get, "problem get circle-packing").word("PROBLEM", "a bundled name")
    problem.add("new", project.new, "problem new mine").word("NAME", "for its folder")
    strategy = commands.group("strategy", "Write a strategy of your own.", "strategy new mine")
    strategy.add("new", extending.new_strategy, "strategy new mine").word("NAME", "for NAME.py")
    prompt = commands.group("prompt", "Copy the prompts, to change them.", "prompt get")
    get = prompt.add("get", extending.get_prompts, "prompt get")
    get.word("DIR", "default: prompts", nargs="?", default="prompts")
    skill = commands.add("skill", extending.skill, "skill --install")
    skill.switch("--install", "write it where Claude Code, Codex and pi look for skills")
    commands.add("doctor", machine.doctor, "doctor")
    example = 'eval "$(hillclimb completion bash)"'
    shell = commands.add("completion", completion.completion, example, json=False)
    shell.word("SHELL", "bash, zsh or fish", choices=("bash", "zsh", "fish"))


def _add_machine(commands: _Commands) -> None:
    from hillclimb_client.commands import live, machine

    ps = commands.add("ps", machine.ps, "ps", "ps --usage")
    ps.switch("--usage", "show each user's core-hours and agent-hours")
    commands.add("top", live.top, "top", json=False)
    commands.add("metrics", machine.metrics, "metrics > hillclimb.prom")
    daemon = commands.group("daemon", "Start, stop or ask the daemon itself.", "daemon status")
    daemon.add("start", machine.start, "daemon start")
    daemon.add("status", machine.status, "daemon status")
    daemon.add("reload", machine.reload, "daemon reload")
    stop = daemon.add("stop", machine.stop, "daemon stop --drain")
    stop.switch("--drain", "let agent calls finish first")


def _columns() -> int:
    try:
        return int(os.environ.get("COLUMNS") or os.get_terminal_size().columns or 80)
    except (OSError, ValueError):
        return 80


def _percent(text: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%?", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage; write it like 2 or 0.5")
    return float(text.strip(" %"))


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
