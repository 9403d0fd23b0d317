"""The commands that set up a project and its problems."""

import os
import shlex
from argparse import Namespace
from functools import partial

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.git import Git, find_git, identity
from hillclimb_client.protocol.locations import PROJECT_FILE
from hillclimb_client.views import problems
from hillclimb_client.views.text import report, terminal_width, warn

_SETTINGS = """\
# Settings for the runs of this project. Flags override them, and
# `hillclimb submit PROBLEM --dry-run` shows what would apply.

# agent: claude-code          # or codex, pi, openai, anthropic; mutate needs no model
# model: NAME
# strategy: greedy            # or evolve
# budget:
#   total_s: 30m
#   max_cost_usd: 5
# concurrency:
#   parallel_agents: 4        # or auto
# on_finish: notify-send "hillclimb $HILLCLIMB_STATE" "$HILLCLIMB_SCORE"
"""
_IGNORED = (".env", "/runs/*/", "/summit/")


def init(_client: FullClient, arguments: Namespace) -> None:
    """Make a folder a project: a settings file, problems/, and rules for Git."""
    folder, made = os.path.abspath(arguments.folder), []
    if not os.path.isdir(parent := os.path.join(folder, "problems")):
        os.makedirs(parent)
        made.append("problems/")
    if not os.path.lexists(settings := os.path.join(folder, PROJECT_FILE)):
        _write(settings, _SETTINGS)
        made.append(PROJECT_FILE)
    if _add_lines(os.path.join(folder, ".gitignore"), _IGNORED):
        made.append(".gitignore")
    text = f"Wrote {', '.join(made)} in {folder}" if made else f"{folder} is a project already."
    then = "problem list  (or problem new NAME)"
    report({"folder": folder, "written": made}, arguments.json, lambda _: text, then)


def list_problems(client: FullClient, arguments: Namespace) -> None:
    """List the project's problems and the bundled ones, with their best known scores."""
    found = client.problems()
    warn(each["error"] for each in found if each["error"])
    then = "run PROBLEM --follow  (or problem get NAME, to edit a bundled one)"
    view = partial(problems.listing, room=terminal_width())
    report({"problems": found}, arguments.json, view, then)


def get(client: FullClient, arguments: Namespace) -> None:
    """Copy a bundled problem into problems/, to read or change it."""
    _unpack(client.problem_files(arguments.problem), arguments.json)


def new(client: FullClient, arguments: Namespace) -> None:
    """Write a small problem that already runs into problems/, to make your own of it."""
    _unpack(client.problem_files(arguments.name, new=True), arguments.json)


def _unpack(problem: Json, as_json: bool) -> None:
    folder, files = problem["folder"], problem["files"]
    for name, text in files.items():
        os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
        _write(path, text)
    text, name = f"Wrote {folder}: {', '.join(files)}", shlex.quote(os.path.basename(folder))
    then = f"verify {name}"
    if problem["repository"]:
        _commit_all(folder)
        then = f"optimize {shlex.quote(os.path.relpath(folder))} --follow"
    report({"folder": folder, "files": list(files)}, as_json, lambda _: text, then)


def _commit_all(folder: str) -> None:
    git = Git(find_git(os.environ), folder, {**os.environ, **identity("AUTHOR", "COMMITTER")})
    git.output("init", "--quiet")
    git.output("add", "--all")
    git.output("commit", "--quiet", "--no-gpg-sign", "--message=Add the example")


def _write(path: str, text: str) -> None:
    with open(path, "x", encoding="utf-8") as file:
        file.write(text)


def _add_lines(path: str, lines: tuple[str, ...]) -> bool:
    with open(path, "a+b") as file:
        file.seek(0)
        before = file.read()
        missing = [line for line in map(str.encode, lines) if line not in before.split()]
        if missing:
            gap = b"\n" if before and not before.endswith(b"\n") else b""
            file.write(gap + b"\n".join(missing) + b"\n")
    return bool(missing)
