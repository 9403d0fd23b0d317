"""Reading the user's checkout: where it is, and which files make up its working tree."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument, NotFound
from hillclimb_client.protocol.git import Git, find_git
from hillclimbd.runner.environment.variables import keys_among, secrets_in

MAX_FILES = 200_000
# What tools leave behind counts as ignored, whether or not a .gitignore says so.
ALWAYS_IGNORED = """
__pycache__/ .pytest_cache/ .mypy_cache/ .ruff_cache/ .hypothesis/ .benchmarks/ *.egg-info/
node_modules/ CMakeFiles/ .coverage perf.data* *.prof *.pyc *.o *.a *.so *.class a.out
*.orig *.rej *.swp *~
""".split()  # noqa: SIM905
# So does a folder with one of these: the output of a build, or an environment.
MARKS_OF_A_BUILD = "CMakeCache.txt", "build.ninja"
ENVIRONMENT_MARK, CACHE_MARK = "pyvenv.cfg", "CACHEDIR.TAG"
MARKS_OF_A_TOOL = *MARKS_OF_A_BUILD, ENVIRONMENT_MARK, CACHE_MARK
SUBMODULE = "160000"
_IN_PROGRESS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


class Checkout:
    """Paths are relative to its top."""

    def __init__(self, folder: str, environment: Mapping[str, str]) -> None:
        if not os.path.isdir(folder):
            raise NotFound(f"{folder} is not a folder. Name a Git repository, or a folder in one.")
        self.program = find_git(environment)
        asked = Git(self.program, folder, environment).run("rev-parse", "--show-toplevel")
        if asked.returncode or not asked.stdout.strip():
            said = " ".join(asked.stderr.decode(errors="replace").split())
            raise InvalidArgument(
                f"{folder} is not in the working tree of a Git repository ({said}). Run `git init`"
                " there, or name another folder.",
                reason_code="no_repository",
            )
        self.top = os.path.realpath(os.fsdecode(asked.stdout).removesuffix("\n"))
        below = os.path.relpath(os.path.realpath(folder), self.top)
        self.subfolder = "" if below == "." else f"{below}/"
        self.environment = environment
        self.git = Git(self.program, self.top, environment)
        if f"{os.path.realpath(environment.get('HOME', '/'))}/".startswith(f"{self.top}/"):
            raise InvalidArgument(
                f"The repository at {self.top} holds your whole home folder. Run `git init` in the"
                " project's own folder.",
                reason_code="no_repository",
            )

    @property
    def keys(self) -> list[str]:
        """The user's own, which no file that is copied may hold."""
        return keys_among(secrets_in(self.environment, {}))

    def require_at_rest(self) -> None:
        own = self.git.line("rev-parse", "--absolute-git-dir")
        begun = (what for name, what in _IN_PROGRESS.items() if os.path.exists(f"{own}/{name}"))
        if what := next(begun, None):
            remedy = f"Finish it, or run `git {what} --abort`."
            raise FailedPrecondition(
                f"A {what} is in progress in {self.top}. {remedy}", reason_code="in_progress"
            )
        if unmerged := next((path for _, stage, path in self._index if stage != "0"), None):
            raise FailedPrecondition(
                f"{unmerged} has a conflict. Resolve it, and `git add` it.",
                reason_code="in_progress",
            )

    def commit_of(self, revision: str) -> str | None:
        name = f"{revision}^{{commit}}"
        return self.git.line_or_none("rev-parse", "--verify", "--quiet", "--end-of-options", name)

    @cached_property
    def tracked(self) -> set[str]:
        return {path for mode, _, path in self._index if mode != SUBMODULE}

    @cached_property
    def shared(self) -> set[str]:
        """Those that are tracked, here or in a submodule."""
        if not self.submodules:
            return self.tracked
        return self.tracked.union(self.git.records("ls-files", "-z", "--recurse-submodules"))

    @cached_property
    def files(self) -> set[str]:
        """Those that are tracked, or untracked and not ignored. Some may have been deleted."""
        return self.tracked | {path for path in self._untracked if not path.endswith("/")}

    @cached_property
    def submodules(self) -> list[str]:
        """With other repositories that merely lie inside. Each path ends in a slash."""
        linked = [f"{path}/" for mode, _, path in self._index if mode == SUBMODULE]
        return linked + [path for path in self._untracked if path.endswith("/")]

    def files_in_subfolder(self) -> list[str]:
        """Return the files that are there, relative to the subfolder."""
        paths = [path for path in self.files if path.startswith(self.subfolder)]
        if len(paths) > MAX_FILES:
            raise InvalidArgument(
                f"{self.top}/{self.subfolder} has over {MAX_FILES:,} files that Git does not"
                " ignore. Name a subfolder, or put data in .gitignore."
            )
        present = (path for path in paths if os.path.lexists(f"{self.top}/{path}"))
        return sorted(path.removeprefix(self.subfolder) for path in present)

    def own_ignore_files(self) -> list[str]:
        """Return the files with ignore rules that lie outside the working tree."""
        local = self.git.line("rev-parse", "--git-path", "info/exclude")
        home = self.environment.get("HOME", "")
        usual = f"{self.environment.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/ignore"
        personal = self.git.line_or_none("config", "--path", "core.excludesFile") or usual
        return [os.path.join(self.top, each) for each in (personal, local)]

    @cached_property
    def _index(self) -> list[tuple[str, str, str]]:
        entries = (each.split("\t", 1) for each in self.git.records("ls-files", "-z", "--stage"))
        return [(facts[:6], facts[-1], path) for facts, path in entries]

    @cached_property
    def _untracked(self) -> list[str]:
        ignoring = ["--exclude-standard", *(f"--exclude={each}" for each in ALWAYS_IGNORED)]
        paths = self.git.records("ls-files", "-z", "--others", *ignoring)
        of_tools = tools_folders(paths)
        own = (path for path in paths if not path.startswith(of_tools))
        return [path for path in own if not _is_compiled_program(f"{self.top}/{path}")]


def _is_compiled_program(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                return file.read(4) == b"\x7fELF"
    return False


def tools_folders(untracked: Iterable[str]) -> tuple[str, ...]:
    """Each ends in a slash."""
    marks = tuple(f"/{each}" for each in MARKS_OF_A_TOOL)
    return tuple(f"{os.path.dirname(path)}/" for path in untracked if path.endswith(marks))


def has_any(folder: str | Path, *names: str) -> bool:
    return any(os.path.exists(f"{folder}/{each}") for each in names)


def folders_above(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found
