"""Which files of a repository a candidate may change, and why not the others."""

import os
from collections.abc import Iterable
from functools import cache

from pathspec import GitIgnoreSpec

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.repository import Repository
from hillclimbd.runner.repository.secret_files import is_secret_name

_COMPILED = "pyx c h cc cpp cxx hh hpp hxx cu cuh rs go java kt scala cs swift f f90 f95 zig hs"
_OTHER_SOURCE = """
py pxd inc js mjs cjs jsx ts mts tsx fs m rb php pl pm lua sh bash awk jl r nim d ml ex exs erl clj
dart sql s asm
"""
_COMPILED_SUFFIXES = frozenset(f".{each}" for each in _COMPILED.split())
_SOURCE_SUFFIXES = _COMPILED_SUFFIXES | {f".{each}" for each in _OTHER_SOURCE.split()}
# These are in the syntax of .gitignore.
_TESTS = """
test tests Tests spec specs __tests__ __mocks__ __snapshots__ testdata test_data fixtures
/testing testsuite unittests /perf /cmd/perf /perf.*
test.* tests.* test_* test-* *_test *_tests *_test.* *_tests.* *-test.* *_unittest.* *.test.*
*.spec.* *_spec.* *Test.* *Tests.* *.golden *.snap conftest.py
bench benches benchmark benchmarks bench.* benchmark.* benchmarks.* bench_* bench-* benchmark_*
*_bench.* *.bench.* *_benchmark.* *Benchmark.* holdout holdout.* holdout_*
sitecustomize.py usercustomize.py *.pth
"""
_CONFIGURATION = """
.* pyproject.toml setup.cfg pytest.ini tox.ini noxfile.py asv.conf.json requirements*.txt
package.json package-lock.json pnpm-lock.yaml jest.config.* vitest.config.* go.mod go.sum *.lock
"""


_OF_TESTS = "belongs to the tests or benchmarks"
_REASONS = {
    **{name: f"--{name} names" for name in ("setup", "build", "test", "bench", "profile")},
    "holdout_bench": _OF_TESTS,  # Agents are told nothing of the holdout.
    "module": "a command's `-m` could run",
    "submodule": "lies in a submodule",
    "data": "is data",
}


def is_source(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _SOURCE_SUFFIXES


def is_compiled(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _COMPILED_SUFFIXES


def spec_of(globs: Iterable[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(globs)
    except ValueError as error:
        raise InvalidArgument(f"--edit takes a pattern as in .gitignore: {error}.") from None


@cache
def _built_in(globs: str) -> GitIgnoreSpec:
    return spec_of(globs.split())


def is_test(path: str) -> bool:
    """Or a benchmark, or something that either of them loads unasked."""
    return _built_in(_TESTS).match_file(path)


class EditRules:
    """Paths are relative to the folder that is optimized."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._globs = spec_of(repository.edit)
        # `*.py` does not open the tests. `tests/helpers.py` and `bench/**` mean what they say.
        literal = (each for each in repository.edit if not set(each) & set("*?["))
        self._named_outright = {each.strip("/") for each in literal}
        # Nor does it open a file that a command names, as `src/*.py` does.
        self._specific = spec_of(
            each for each in repository.edit if each.lstrip("/")[:1] not in "*?["
        )
        self._of_tests = spec_of(each for each in repository.edit if is_test(each))

    def refusal(self, path: str) -> str | None:
        """Return the reason, in words that follow "which", or None if it may be changed."""
        repository = self._repository
        if path.startswith("../"):
            return f"lies outside {repository.subfolder}"
        if not path.isprintable() or ".git" in path.lower().split("/"):
            return "has a name that a patch cannot hold"
        if os.path.basename(path).startswith(".env") or is_secret_name(path, tracked=True):
            return "may hold credentials"
        if repository.edit and not self._globs.match_file(path):
            return "lies outside --edit"
        if reason := self.guard(path):
            return reason
        if repository.edit:
            return None
        if _built_in(_CONFIGURATION).match_file(path):
            return "is configuration"
        return _REASONS.get(repository.protected_by_default.get(path, ""))

    def guard(self, path: str) -> str | None:
        """The same, for only the files that a candidate is judged by."""
        protected = self._repository.protected
        folders = (path[: end + 1] for end, character in enumerate(path) if character == "/")
        if why := next(filter(None, map(protected.get, folders)), None):
            return _REASONS[why]
        if protected.get(path) == "holdout_bench":
            return _OF_TESTS
        if path in self._named_outright or self._of_tests.match_file(path):
            return None
        why = "" if self._specific.match_file(path) else protected.get(path, "")
        return _REASONS.get(why, _OF_TESTS if is_test(path) else None)
