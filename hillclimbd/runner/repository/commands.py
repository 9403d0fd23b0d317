"""What a repository's commands say of it: the files that they name, and the build they imply."""

import fnmatch
import os
import re
import shlex
from collections.abc import Collection, Iterator

from hillclimbd.model.repository import Optimize

_SEPARATORS = re.compile(r"""[\s=,;&|<>()"']+|::""")
_MODULE = re.compile(r"(?:^|\s)-m\s*([A-Za-z_][\w.]*)")
# A tool that runs tests or benchmarks takes their definitions from these.
_TOOLS_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "ctest": ("CMakeLists.txt",),
    "cargo": ("Cargo.toml",),
    "meson": ("meson.build",),
    "mvn": ("pom.xml",),
    "gradle": ("build.gradle", "build.gradle.kts"),
    "just": ("justfile",),
}
# Commands that compile before they run, and the form of each that only compiles.
_COMPILING = {
    r"(go (?:test|run))\b(.*)": r"\1 -exec=/bin/true\2",
    r"(cargo (?:test|bench))\b(.*?)(?: -- .*)?": r"\1 --no-run\2",
    r"cargo run\b(.*?)(?: -- .*)?": r"cargo build\1",
}


def words_of(command: str) -> set[str]:
    """Both as the shell reads them, and split further, as a nested command or an option would."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = set(lexer)
    except ValueError:  # The shell will say what is wrong with it.
        words = set()
    words |= {word.partition("=")[2] for word in words} | set(_SEPARATORS.split(command))
    return {re.sub(r"^\$\{?PWD\}?/", "", word) for word in words} - {""}


def named_paths(command: str, folder: str) -> set[str]:
    """Return the files and folders that it names, relative to `folder`, where it runs."""
    words = words_of(command)
    words |= {name for word in words for name in _TOOLS_FILES.get(word, ())}
    places = [folder, *(path for path in _existing(words, folder) if os.path.isdir(path))]
    found = {os.path.relpath(path, folder) for place in places for path in _existing(words, place)}
    # These need not exist: a new `pytest.py` would be run in place of pytest.
    modules = (each.replace(".", "/") for each in _MODULE.findall(command))
    forms = ("{}.py", "{}/__main__.py", "src/{}.py", "src/{}/__main__.py")
    return found | {form.format(module) for module in modules for form in forms}


def matched_files(command: str, files: Collection[str]) -> set[str]:
    """Return those that the shell would put in place of a glob such as `data/*.json`."""
    globs = (
        os.path.normpath(word) for word in words_of(command) if re.search(r"\*.*\.\w+$|/\*$", word)
    )
    return {
        path
        for glob in globs
        for path in fnmatch.filter(files, glob)
        if path.count("/") == glob.count("/")
    }


def _existing(words: set[str], folder: str) -> Iterator[str]:
    paths = (os.path.normpath(os.path.join(folder, word)) for word in words)
    return filter(os.path.lexists, paths)


def implied_build(stated: Optimize) -> str | None:
    """What a test or a benchmark compiles is thrown away, so Go and Cargo need a build."""
    builds = []
    for command in filter(None, (stated.test, stated.bench)):
        if re.search(r"[;&|<>`\n]", re.sub(r"'[^']*'", "", command)):
            continue  # It is more than one plain command.
        for pattern, form in _COMPILING.items():
            if found := re.fullmatch(pattern, command.strip()):
                builds.append(found.expand(form))
    return " && ".join(dict.fromkeys(builds)) or None
