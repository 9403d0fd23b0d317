"""The commands that write a strategy, copy the prompts and teach a coding agent."""

import os
import shlex
from argparse import Namespace
from pathlib import Path

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimb_client.protocol.wording import count
from hillclimb_client.views.text import report


def new_strategy(_client: FullClient, arguments: Namespace) -> None:
    """Write a small strategy that already runs, to make your own of it."""
    if not os.path.basename(name := arguments.name.removesuffix(".py")):
        raise InvalidArgument(f"{arguments.name!r} cannot name a file. Give a name such as mine.")
    if os.path.lexists(path := Path(f"{name}.py").absolute()):
        raise FailedPrecondition(f"{path} exists already. Give another name.")
    path.write_bytes(Path(__file__).with_name("starter_strategy.txt").read_bytes())
    then = f"run PROBLEM --strategy {shlex.quote(f'{name}.py')} --follow"
    report({"path": str(path)}, arguments.json, lambda _: f"Wrote {path}", then)


def get_prompts(client: FullClient, arguments: Namespace) -> None:
    """Copy the prompt templates into a folder. A file that is there already stays."""
    (folder := Path(arguments.dir).absolute()).mkdir(parents=True, exist_ok=True)
    missing = {n: text for n, text in client.templates().items() if not (folder / n).exists()}
    for name, text in missing.items():
        (folder / name).write_text(text, encoding="utf-8")
    said = f"Wrote {count(len(missing), 'template')} in {folder}. Delete those you do not change."
    said = said if missing else f"{folder} has all the templates already."
    then = f"run PROBLEM --set {shlex.quote(f'prompts={arguments.dir}')}"
    report({"folder": str(folder), "files": list(missing)}, arguments.json, lambda _: said, then)


def skill(_client: FullClient, arguments: Namespace) -> None:
    """Print a SKILL.md that teaches a coding agent to use hillclimb."""
    text = Path(__file__).with_name("SKILL.md").read_text(encoding="utf-8")
    if not arguments.install:
        report({"skill": text}, arguments.json, lambda _: text.rstrip())
        return
    # Claude Code reads the first, and Codex and pi the second.
    homes = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", Path.home() / ".agents"
    paths = [Path(home, "skills/hillclimb/SKILL.md") for home in homes]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != text.encode():  # It may have been edited.
            path.replace(path.with_suffix(".md.bak"))
        path.write_text(text, encoding="utf-8")
    said = "\n".join(f"Wrote {path}" for path in paths)
    report({"paths": list(map(str, paths))}, arguments.json, lambda _: said)
