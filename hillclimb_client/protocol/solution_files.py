"""Which files belong to a solution: those that the paths and globs of `solution` select."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

PARAMS = "params.json"
MAX_PATH_BYTES = 255

# The runner keeps these beside a solution. No path may begin with one of the first list, and no
# glob matches any of either.
RESERVED_NAMES = ("problem", "data", "trials", "prompt.md", "notes.md", PARAMS)
_RECORDS = (
    *("reply.md", "eval_result.json"),
    *("agent.log", "agent-stderr.log", "solution.log", "verifier.log"),
)
_NOT_HIDDEN = r"(?!\.|__pycache__/)"


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


class SolutionFiles:
    """Selects paths that are relative to a candidate's folder.

    Those that `solution` names outright are required. Matches of its globs are optional, and so
    are the companions: `params.json`, and `candidate_*.py` beside the main file.
    """

    def __init__(self, patterns: Sequence[str], ignored: Iterable[str] = ()) -> None:
        """No glob matches a path in `ignored`, or anything below one."""
        self.main = patterns[0]
        self.required = [self.main, *(each for each in patterns[1:] if not is_glob(each))]
        self.globs = [each for each in patterns[1:] if is_glob(each)]
        self.companion_prefix = os.path.join(os.path.dirname(self.main), "candidate_")
        self._ignored = tuple(f"{each}/" for each in (*RESERVED_NAMES, *_RECORDS, *ignored))
        parts = [_translate(each) for each in self.globs]
        self._files = re.compile("|".join(map("".join, parts)))
        self._folders = re.compile(
            "|".join("".join(each[:depth]) for each in parts for depth in range(1, len(each)))
        )

    def __contains__(self, path: object) -> bool:
        """Companions are not included, since the problem does not name them."""
        return path in self.required or self._matches(self._files, str(path))

    def is_companion(self, path: str) -> bool:
        rest = path.removeprefix(self.companion_prefix)
        is_member = rest != path and rest.endswith(".py") and "/" not in rest
        return path == PARAMS or (is_member and path.isprintable())

    def find(
        self, folder: str, parent: int | None = None, prefix: str = ""
    ) -> Iterator[tuple[str, int]]:
        """Yield each selected path below a folder, with a descriptor of the folder that holds it.

        No link is followed, even one made during the walk. A folder that may hold selected files
        but is a link, or lies too deep, is itself yielded, for the caller to refuse.
        """
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            for entry in list(os.scandir(descriptor)):
                path, is_folder = prefix + entry.name, entry.is_dir()
                if is_folder and self._may_hold_files(path):
                    if entry.is_symlink() or len(path) > MAX_PATH_BYTES:
                        yield path, descriptor
                    else:
                        yield from self.find(entry.name, descriptor, f"{path}/")
                elif not is_folder and (path in self or self.is_companion(path)):
                    yield path, descriptor
        finally:
            os.close(descriptor)

    def _may_hold_files(self, folder: str) -> bool:
        named = any(path.startswith(f"{folder}/") for path in self.required)
        return named or self._matches(self._folders, folder)

    def _matches(self, regex: re.Pattern[str], path: str) -> bool:
        ignored = f"{path}/".startswith(self._ignored) or not path.isprintable()
        return not ignored and bool(regex.fullmatch(f"{path}/"))


def _translate(glob: str) -> list[str]:
    """Return a regular expression for each part of the glob, with the slash that follows it."""
    parts = glob.split("/")
    regexes = []
    for part in [*parts, "*"] if parts[-1] == "**" else parts:
        name = re.escape(part).replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
        if part == "**":
            regexes.append(f"(?:{_NOT_HIDDEN}[^/]+/)*")
        else:  # No part is empty, `.` or `..`, so a match cannot lead out of the folder.
            regexes.append(rf"(?!\.?\.?/){_NOT_HIDDEN if is_glob(part[0]) else ''}{name}/")
    return regexes
