"""The layout of a run's folder."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model import run_paths
from hillclimbd.model.problem import Problem
from hillclimbd.model.steps import Assignment
from hillclimbd.runner.sandbox import folders

AGENT_LOG = "agent.log"
AGENT_STDERR = "agent-stderr.log"
SOLUTION_LOG = "solution.log"
VERIFIER_LOG = "verifier.log"
PROFILE_LOG, REVIEW = "profile.log", "review"
# A repository's commands each have a log of their name. A benchmark's has only standard error.
COMMAND_LOGS = ("build.log", "test.log", "stdout.log", "bench.log", "holdout_bench.log")
PATCH, COMMIT_MESSAGE = "change.patch", "commit-message.txt"
# The symlinks from each step's folder into the snapshot.
LINKS = ("problem", "data")


class View(NamedTuple):
    """Which of a problem's hidden files a step sees. Each view has a snapshot of its own."""

    private: bool = False
    holdout: bool = False

    @classmethod
    def of(cls, problem: Problem, private: bool, holdout: bool) -> "View":
        return cls(private and bool(problem.private), holdout and bool(problem.holdout_inputs))

    @property
    def place(self) -> str:
        """Where its snapshot lies in a run's folder, as the start of a path."""
        name = "-".join(["private"] * self.private + ["holdout"] * self.holdout)
        return name and f"sealed/{name}/"

    def shown(self, problem: Problem) -> list[str]:
        return problem.private * self.private + problem.holdout_inputs * self.holdout

    def withheld(self, problem: Problem) -> list[str]:
        return View(not self.private, not self.holdout).shown(problem)


PUBLIC = View()


def views_of(task: Assignment) -> list[View]:
    """Return the view of the first program, and that of its scorer if there is one."""
    problem, holdout = task.context.problem, task.split == "holdout"
    sees_private = [False] if task.split == "tests" else [False, True] if problem.score else [True]
    return [View.of(problem, private, holdout) for private in sees_private]


class Workspace:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.problem = self.folder / "problem"
        self.store = self.folder / "store.db"
        # The state of the files that the snapshot only links to.
        self.linked = self.folder / "linked.json"
        # The run's copy of the user's strategy and templates.
        self.extensions = self.folder / "extensions.json"
        # All that only a run on a repository has.
        self.repository = self.folder / "repository"
        self.check = self.repository / "check"

    @staticmethod
    @lru_cache(256)
    def at(folder: str) -> "Workspace":
        """Cached, since every step needs one and pathlib is slow."""
        return Workspace(folder)

    def require(self) -> None:
        if not self.problem.is_dir():
            raise FailedPrecondition(
                f"The run's folder {self.folder} has been moved or removed. Put it back.",
                reason_code="folder_missing",
            )

    def problem_in(self, view: View) -> Path:
        return self.problem if view == PUBLIC else self.folder / f"{view.place}problem"

    def around(self, view: View) -> Path:
        return self.problem_in(view).with_name("around")

    def data_in(self, view: View) -> Path:
        return self.problem_in(view).with_name("data")

    def starting_point(self, seed: int | str | None) -> Path:
        """None is the baseline, a number a seed, and a string one from `hillclimb add`."""
        kind = "added" if isinstance(seed, str) else "seed"
        return self.folder / "starts" / ("baseline" if seed is None else f"{kind}-{seed}")

    def search(self, search: str) -> Path:
        return Path(run_paths.search_folder(str(self.folder), search))

    def candidate(self, search: str, candidate: str) -> Path:
        return Path(run_paths.candidate_folder(str(self.folder), search, candidate))

    def best(self, search: str) -> Path:
        return Path(run_paths.best_folder(str(self.folder), search))

    def replicate(self, search: str, candidate: str, trial: int, split: str, seed: int) -> Path:
        if split == "try":  # Not in the candidate's folder, where its agent is still at work.
            return self.search(search) / "tries" / candidate / str(trial)
        kind = "replicates" if split == "validation" else split
        return self.candidate(search, candidate) / f"trials/t{trial}/{kind}/r{seed}"

    def lay_out(self, folder: Path, view: View = PUBLIC) -> None:
        """Make an empty working folder for a step, with links to the snapshot."""
        self.require()
        folders.remove(folder)
        os.makedirs(folder)
        self.link(folder, view)

    def link(self, folder: Path, view: View) -> None:
        up = "../" * (len(folder.parts) - len(self.folder.parts))
        for name in LINKS:
            os.symlink(f"{up}{view.place}{name}", f"{folder}/{name}")

    def remove(self, keep_best: bool) -> None:
        """Remove what a run made. Files that someone else has put beside it stay."""
        searches = self.folder / "searches"
        paths = [self.folder / name for name in ("problem", "around", "data", "sealed", "starts")]
        paths += self.store, Path(f"{self.store}-wal"), self.linked, self.repository
        paths.append(self.extensions)
        paths += [self.folder / ".gitignore"] * (not keep_best and self.repository.exists())
        for search in [] if searches.is_symlink() else searches.glob("s*"):
            names = ["candidates", "tries", "journal.jsonl", COMMIT_MESSAGE, ".best", ".old"]
            paths += [search / name for name in names + ["best", "record"] * (not keep_best)]
        for path in paths:
            folders.remove(path)
        for folder in *searches.glob("s*"), searches, self.folder:
            with suppress(OSError):
                folder.rmdir()
