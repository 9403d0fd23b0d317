"""Running the user's `git`, so that it changes nothing but what it is asked to."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping

from hillclimb_client.protocol.errors import FailedPrecondition

# Git sets these for a hook, and they would lead to another repository or index.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_OPTIONS = ("core.fsmonitor=false", "core.hooksPath=/dev/null", "core.splitIndex=false")


def find_git(environment: Mapping[str, str]) -> str:
    if found := shutil.which("git", path=environment.get("PATH", os.defpath)):
        return os.path.abspath(found)
    raise FailedPrecondition("`git` is not on your PATH. Install it.", reason_code="no_git")


class Git:
    def __init__(
        self,
        program: str,
        folder: str,
        environment: Mapping[str, str],
        index: str | None = None,
        objects: str | None = None,
    ) -> None:
        self._command = [program, "-C", folder, *(w for each in _OPTIONS for w in ("-c", each))]
        self._environment = {n: v for n, v in environment.items() if n not in _LOCATING}
        self._environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
        self._environment |= {"GIT_INDEX_FILE": index} if index else {}
        self._environment |= {"GIT_OBJECT_DIRECTORY": objects} if objects else {}

    def run(self, *arguments: str, given: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        command = [*self._command, *arguments]
        return subprocess.run(command, input=given, env=self._environment, capture_output=True)

    def output(self, *arguments: str, given: bytes = b"") -> bytes:
        done = self.run(*arguments, given=given)
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise FailedPrecondition(f"`git {arguments[0]}` failed: {said}", reason_code="git")
        return done.stdout

    def line(self, *arguments: str, given: bytes = b"") -> str:
        return os.fsdecode(self.output(*arguments, given=given)).removesuffix("\n")

    def line_or_none(self, *arguments: str) -> str | None:
        done = self.run(*arguments)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def records(self, *arguments: str, given: bytes = b"") -> list[str]:
        """For a command with `-z`."""
        return split(self.output(*arguments, given=given))


def identity(*roles: str) -> dict[str, str]:
    """Return variables that make us the AUTHOR or the COMMITTER."""
    ours = {"NAME": "hillclimb", "EMAIL": "hillclimb@localhost"}
    return {f"GIT_{role}_{key}": value for role in roles for key, value in ours.items()}


def joined(records: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{each}\0" for each in records))


def split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
