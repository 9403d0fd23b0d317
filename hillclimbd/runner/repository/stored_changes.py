"""The names under which a repository's changes are stored, and saving one."""

from contextlib import suppress

from hillclimbd.model.outcomes import Written
from hillclimbd.model.run import RunContext
from hillclimbd.runner.repository import changes
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.workspace.candidate_store import CandidateStore
from hillclimbd.runner.workspace.file_tree import FileTree
from hillclimbd.runner.workspace.run_folder import PATCH, Workspace

STARTS = "starts"


def try_name(candidate: str) -> str:
    """The store has an agent's latest try under this."""
    return f"{candidate}-try"


def save_change(
    context: RunContext, search: str, candidate: str, change: FileTree, refused: str | None = None
) -> Written:
    """The candidate's folder gets it as a patch, for people to read."""
    start, folder = Start.of(context), Workspace.at(context.folder).candidate(search, candidate)
    CandidateStore(context).save(search, candidate, change)
    if not start.repository.compares_revisions:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            folders.remove(folder / PATCH)
            (folder / PATCH).write_bytes(start.patch(change))
    return changes.describe(start, change, refused)


# The store has the baseline and the seeds under this, in place of a search.


def start_name(seed: int | str | None) -> str:
    return "baseline" if seed is None else f"seed-{seed}"
