"""What a repository's commands say of it: the files that they name, and the build they imply."""

import fnmatch
import json
import os
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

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
_COMPILING = re.compile(r"((?:\w+=\S* +)*)(go (?:test|run)|cargo (?:test|bench|run))\b(.*)")
# Those that choose what is built, and how.
_CARGO_OPTIONS = re.compile(
    r" (?:-r|--(?:release|locked|offline|frozen|workspace|all|lib|bins|tests|benches|examples"
    r"|all-targets|all-features|no-default-features)"
    r"|(?:-[pF]|--(?:bin|example|test|bench|package|exclude|features|profile|target|target-dir"
    r"""|manifest-path|config))[ =](?:'[^']*'|"[^"]*"|\S+))(?!\S)"""
)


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
    if words & {"npm", "yarn", "pnpm", "bun"}:
        words |= _words_of_scripts(words, folder)
    words |= {name for word in words for name in _TOOLS_FILES.get(word, ())}
    places = [folder, *(path for path in _existing(words, folder) if os.path.isdir(path))]
    found = {os.path.relpath(path, folder) for place in places for path in _existing(words, place)}
    # These need not exist: a new `pytest.py` would be run in place of pytest.
    modules = (each.replace(".", "/") for each in _MODULE.findall(command))
    forms = ("{}.py", "{}/__main__.py", "src/{}.py", "src/{}/__main__.py")
    return found | {form.format(module) for module in modules for form in forms}


def _words_of_scripts(names: set[str], folder: str) -> set[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        scripts = json.loads(Path(folder, "package.json").read_bytes())["scripts"]
        return {word for name in names.intersection(scripts) for word in words_of(scripts[name])}
    return set()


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
        if found := _COMPILING.fullmatch(command.strip()):
            builds.append(found[1] + _only_compiling(found[2], found[3]))
    return " && ".join(dict.fromkeys(builds)) or None


def _only_compiling(tool: str, arguments: str) -> str:
    if tool.startswith("go"):
        return f"{tool} -exec=/bin/true{arguments}"
    options = "".join(_CARGO_OPTIONS.findall(arguments.partition(" -- ")[0]))
    return f"cargo build{options}" if tool == "cargo run" else f"{tool} --no-run{options}"
