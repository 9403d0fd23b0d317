"""The confined process that runs a user's strategy and templates for one search.

Each line on standard input says that a request lies in the given file. A fault ends the process,
with a traceback on standard error.
"""

import faulthandler
import json
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

from hillclimbd.model.prompt_templates import environment_with
from hillclimbd.runner.extensions.strategy_api import Candidate, Search

_MAX_PROMPT_CHARACTERS = 2_000_000

Request = dict[str, Any]


class Host:
    def __init__(self, files: dict[str, Any]) -> None:
        self._files = files
        self._search = Search()
        self._known = 0

    def choose(self, request: Request) -> object:
        if request["after"] != self._known:
            return {"known": self._known}
        for fields in request["candidates"]:
            self._search.update(fields)
        self._known = request["until"]
        if not request["question"]:
            return {"known": self._known}
        self._search.prepare(request["question"])
        if not isinstance(choice := self._choose(self._search), dict):
            sys.exit(f"`choose` returned {choice!r:.200}, and not a dict such as {{'parent': c}}")
        return {"known": self._known, "choice": choice}

    def render(self, request: Request) -> object:
        templates = (self._get_template(f"{name}.j2") for name in request["templates"])
        texts = [each.render(request["data"]).removesuffix("\n") for each in templates]
        if (size := sum(map(len, texts))) > _MAX_PROMPT_CHARACTERS:
            sys.exit(f"They gave {size:,} characters, and the limit is {_MAX_PROMPT_CHARACTERS:,}")
        return texts

    @cached_property
    def _get_template(self) -> Callable[[str], Any]:
        return environment_with(self._files["templates"]).get_template

    @cached_property
    def _choose(self) -> Callable[[Search], object]:
        """Tracebacks name the user's file, and show the lines of our copy."""
        path, source = self._files["strategy_path"], self._files["strategy"]
        linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
        module = sys.modules["strategy"] = ModuleType("strategy")
        module.__file__ = path
        sys.path.append(os.path.dirname(path))
        exec(compile(source, path, "exec"), vars(module))
        choose: Callable[[Search], object] = module.choose
        return choose


def _plain(value: object) -> object:
    if isinstance(value, Candidate):
        return value.id
    return list(value) if isinstance(value, Iterable) else repr(value)


def _serve(folder: Path, requests: TextIO, replies: TextIO) -> None:
    print(os.getpid(), file=replies, flush=True)
    host = Host(json.loads((folder / "files.json").read_bytes()))
    for _ in requests:
        request = json.loads((folder / "request.json").read_bytes())
        faulthandler.dump_traceback_later(request["limit_s"], exit=True)
        reply = json.dumps(getattr(host, request["method"])(request), default=_plain)
        faulthandler.cancel_dump_traceback_later()
        print(reply, file=replies, flush=True)


def main() -> None:
    with open(os.dup(0)) as requests, open(os.dup(1), "w") as replies:
        # The user's code may print, or read.
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        try:
            _serve(Path(sys.argv[1]), requests, replies)
        except Exception as error:  # noqa: BLE001
            told = traceback.TracebackException.from_exception(error)
            told.stack[:] = (each for each in told.stack if not is_ours(each.filename))
            print("".join(told.format()), file=sys.stderr, flush=True)
            os._exit(1)


def is_ours(file: str) -> bool:
    return file == __file__ or file.endswith(("/functools.py", "runpy>")) or "/jinja2/" in file


if __name__ == "__main__":
    main()
