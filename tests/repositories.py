"""Small Git repositories to optimize, and an agent that plays edits back."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from scripted_model import Say

# Its cost is exact, so a run on it needs no pairs. Its two parts are far enough apart to trim.
TOY = {
    "src/cost.sh": """
        # The cost of one call.
        COST=100
        cost() {
            echo $((COST + EXTRA))
        }
        answer() { echo $(($1 * 2)); }
    """,
    "src/extra.sh": "EXTRA=50\n",
    "tests/run.sh": '. ./src/cost.sh; [ "$(answer 2)" = 4 ]\n',
    "bench.sh": '. ./src/extra.sh; . ./src/cost.sh; answer "${1:-21}"; echo "cost: $(cost)"\n',
}
TOY_COMMANDS = {"test": "sh tests/run.sh", "bench": "sh bench.sh", "metric": "cost"}
GAIN = "sed -i s/COST=100/COST=60/ src/cost.sh"


def state_of(folder):
    """Every entry's mode and content, and each file's time. `.git` is among them."""
    found = {}
    for at, folders, files in os.walk(folder):
        for path in (Path(at, name) for name in folders + files):
            status = path.lstat()
            content = os.readlink(path) if path.is_symlink() else None
            if path.is_file() and not path.is_symlink():
                content = path.read_bytes(), status.st_mtime_ns
            found[str(path.relative_to(folder))] = status.st_mode, content
    return found


class Repo:
    def __init__(self, lab, files=TOY, name="repo", commands=TOY_COMMANDS):
        self.lab = lab
        self.top = lab.project / name
        self.commands = commands
        for tool, path in {"git": shutil.which("git"), "python": sys.executable}.items():
            if not (link := lab.root / "bin" / tool).exists():
                link.symlink_to(os.path.realpath(path))
        if files is not None:
            self.write(files)
            self.git("init", "-q", "-b", "main")
            self.commit()

    def write(self, files):
        for path, content in files.items():
            (target := self.top / path).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                content = textwrap.dedent(content).lstrip("\n").encode()
            target.write_bytes(content)

    def git(self, *arguments, cwd=None):
        names = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
        environment = self.lab.environment | {"PATH": os.environ["PATH"], "GIT_OPTIONAL_LOCKS": "0"}
        command = ["git", *names, "-c", "protocol.file.allow=always", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd or self.top, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode(errors="surrogateescape")

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Work")

    def playing(self, *edits):
        """An agent that runs these shell scripts, as c001, c002 and so on."""
        for number, edit in enumerate(edits, 1):
            (self.lab.shared / f"c{number:03d}.sh").write_text(textwrap.dedent(edit))
        return f'sh -e "{self.lab.shared}/$HILLCLIMB_CANDIDATE.sh"'

    def start(self, *edits, path="", settings=(), seeds=(), **options):
        stated = {"budget.max_evaluations": len(edits) or 1, "debug_depth": 0}
        stated |= {"agent_command": self.playing(*edits)} if edits else {}
        stated |= {"greedy.ensemble": False, **dict(settings)}
        options = {key: value for key, value in (self.commands | options).items() if value}
        return self.lab.client.optimize(self.top / path, stated, seeds, **options)["run_id"]

    def optimize(self, *edits, **options):
        return self.lab.finish(self.start(*edits, **options))

    def reasons(self):
        """Why each candidate that an agent wrote did not pass, or None."""
        judged = self.lab.verdicts().items()
        return {
            name: e["reason"] for name, e in judged if e["operator"] not in ("baseline", "trim")
        }

    def result(self, name="change.patch"):
        return Path(self.lab.client.best()["path"], name).read_text()


def edit(path, search, replace, why="Why."):
    return Say(f"{why}\n{path}\n<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n")


def by_model(lab, model, **settings):
    lab.environment["OPENAI_API_KEY"] = "sk-made-up-key-0123456789"
    stated = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1"}
    return (
        stated
        | {"concurrency.parallel_agents": 1, "price": {"input": 0, "output": 1000}}
        | settings
    )
