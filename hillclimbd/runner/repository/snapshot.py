"""Copying a checkout's working tree, with what it needs to run, into a run's folder."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.git import joined
from hillclimbd.model.steps import Plan
from hillclimbd.runner.repository import listing
from hillclimbd.runner.repository.checkout import (
    ALWAYS_IGNORED,
    CACHE_MARK,
    ENVIRONMENT_MARK,
    MARKS_OF_A_BUILD,
    Checkout,
    folders_above,
    has_any,
)
from hillclimbd.runner.repository.edit_rules import EditRules
from hillclimbd.runner.repository.layered_folder import copy_entry
from hillclimbd.runner.repository.secret_files import is_secret, is_secret_name
from hillclimbd.runner.repository.start import Manifest, Start
from hillclimbd.runner.workspace.file_tree import MAX_FILE_BYTES
from hillclimbd.runner.workspace.snapshot import holds_runs

# In bytes and files. What is larger is used in place, read-only.
_Size = tuple[int, int]
_LARGEST_IGNORED: _Size = 1 << 30, 100_000
_LARGEST_PACKAGE: _Size = 1 << 24, 1000
# For all that lies outside the subfolder and is not ignored, taken together.
_ROOM_FOR_THE_REST: _Size = 1 << 28, 20_000
# For the ignored files that lie among the code, and so cannot be used in place.
_ROOM_FOR_LOOSE_FILES: _Size = 1 << 32, 100_000
_LARGEST_FILE_BYTES = 1 << 28
# These only keep a folder of ignored data in Git.
_PLACEHOLDER = re.compile(r".*/(\.gitkeep|\.keep|\.gitignore|README[^/]*)")
# These folders of a virtual environment hold the paths of editable installs.
_FRAME_OF_AN_ENVIRONMENT = re.compile(r"(/bin|/lib(64)?(/[^/]+(/site-packages)?)?)?")
_GIT_CONFIG = """\
[core]
\tcheckStat = minimal
\ttrustctime = false
\tcompression = 1
[user]
\tname = hillclimb
\temail = hillclimb@localhost
[commit]
\tgpgSign = false
[gc]
\tauto = 0
[maintenance]
\tauto = false
"""
# Our copy holds the working tree's own bytes, whatever .gitattributes says.
_GIT_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding\n"


def take_snapshot(
    plan: Plan, start: Start, checkout: Checkout, excluded: set[Path], needed: Iterable[str]
) -> str:
    """Return the id of the Git tree of its files. `needed` paths are never used in place."""
    repository, sandbox = start.repository, plan.settings.sandbox

    def from_top(paths: Iterable[str | Path]) -> set[str]:
        return {os.path.relpath(each, checkout.top) for each in paths}

    sealed = [start.path_of(each) for each in repository.sealed]
    bytecode = [each for path in sealed for each in _bytecode_of(Path(checkout.top, path))]
    left_out = from_top([*excluded, *sandbox.deny_read, *bytecode]).union(sealed)
    own = (
        path
        for path in checkout.files
        if path.startswith(checkout.subfolder) and not _PLACEHOLDER.fullmatch(path)
    )
    copier = _Copier(
        checkout,
        str(start.root),
        left_out=left_out,
        opened=from_top(sandbox.read),
        split=folders_above([*own, f"{checkout.subfolder}.", *left_out, *needed]),
    )
    start.root.mkdir()
    copier.copy_folder("")
    for path in sealed:
        os.makedirs(os.path.dirname(f"{start.sealed}/{path}"), exist_ok=True)
        _copy_whole(os.path.realpath(f"{checkout.top}/{path}"), f"{start.sealed}/{path}")

    files, rules = sorted(checkout.files & copier.copied), EditRules(repository)
    keys = [start.key_of(path) for path in files if path.startswith(checkout.subfolder)]
    editable = [key for key in keys if not (repository.compares_revisions or rules.refusal(key))]
    tracked = {path.removeprefix(checkout.subfolder) for path in checkout.tracked}
    shown = listing.files_to_show(
        f"{start.root}/{checkout.subfolder}", editable, tracked, repository
    )
    start.save(Manifest(files, editable, shown or [], copier.linked, copier.withheld))
    return _make_git_folder(start, checkout, files)


def _bytecode_of(source: Path) -> Iterable[Path]:
    return source.parent.glob(f"__pycache__/{glob.escape(source.stem)}.*")


@dataclass
class _Copier:
    """Paths are relative to the checkout's top."""

    checkout: Checkout
    target: str
    left_out: Collection[str]
    # Files that the user wants copied, although they hold credentials.
    opened: Collection[str]
    # Folders whose entries are copied or linked one by one, however large they are together.
    split: set[str]
    copied: set[str] = field(default_factory=set)
    linked: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    room: _Size = _ROOM_FOR_THE_REST
    loose: _Size = 0, 0

    def __post_init__(self) -> None:
        self._keys = self.checkout.keys
        self._unignored = folders_above(filterfalse(_PLACEHOLDER.fullmatch, self.checkout.files))

    def copy_folder(self, prefix: str, fits: bool = False, packages: str | None = None) -> None:
        """`fits` is known of a folder above. `packages` is the environment that this lies in."""
        entries = sorted(os.scandir(f"{self.checkout.top}/{prefix}"), key=lambda each: each.name)
        if not (fits or packages):
            self._count_loose_files(prefix, entries)
        for entry in entries:
            path = prefix + entry.name
            if entry.name == ".git" or path in self.left_out:
                continue
            # What Git ignores may be unreadable, or be removed by a tool that is running.
            harmless = () if path in self.checkout.files else (PermissionError, FileNotFoundError)
            with suppress(*harmless):
                if entry.is_dir(follow_symlinks=False):
                    self._place_folder(path, entry, fits, packages)
                else:
                    self._place_file(path, entry, packages)

    def _count_loose_files(self, prefix: str, entries: Iterable[os.DirEntry[str]]) -> None:
        for entry in entries:
            if (path := prefix + entry.name) in self.checkout.files or path in self.left_out:
                continue
            with suppress(OSError):
                if (size := entry.stat(follow_symlinks=False).st_size) <= _LARGEST_FILE_BYTES:
                    self.loose = self.loose[0] + size, self.loose[1] + 1
        most_bytes, most_files = _ROOM_FOR_LOOSE_FILES
        if self.loose[0] > most_bytes or self.loose[1] > most_files:
            raise InvalidArgument(
                f"Over {most_bytes >> 30} GiB or {most_files:,} ignored files lie beside your code"
                f" or a credential, as in {self.checkout.top}/{prefix}, and each copy would need"
                " them. Move them to a folder of their own that Git ignores.",
                reason_code="too_large",
            )

    def _is_secret(self, path: str) -> bool:
        whole = f"{self.checkout.top}/{path}"
        return path not in self.opened and is_secret(
            whole, path in self.checkout.shared, self._keys
        )

    def _secrets_below(self, folder: str) -> Iterator[str]:
        """Of what Git ignores, only the likely files are read: there may be millions."""
        for at, folders, names in os.walk(f"{self.checkout.top}/{folder}"):
            prefix = at.removeprefix(f"{self.checkout.top}/")
            folders[:] = set(folders) - {".git", "node_modules", "site-packages"}
            for path in (f"{prefix}/{name}" for name in names):
                is_likely = is_secret_name(path) or path.endswith(".pem")
                if (is_likely or path in self.checkout.files) and self._is_secret(path):
                    yield path

    def _place_file(self, path: str, entry: os.DirEntry[str], packages: str | None) -> None:
        is_large = entry.stat(follow_symlinks=False).st_size > _LARGEST_FILE_BYTES
        # Packages come with certificates and test keys, which they need.
        if not packages and self._is_secret(path):
            self.withheld.append(path)
        elif is_large and not _is_in_build(entry.path, self.checkout.top):
            self.linked.append(path)
        elif copy_entry(entry.path, f"{self.target}/{path}"):
            self.copied.add(path)

    def _place_folder(
        self, path: str, entry: os.DirEntry[str], fits: bool, packages: str | None
    ) -> None:
        if entry.name == "runs" and holds_runs(Path(entry)):
            return
        is_environment = has_any(entry.path, ENVIRONMENT_MARK)
        inside = packages or (path if entry.name == "node_modules" or is_environment else None)
        is_frame = packages and _FRAME_OF_AN_ENVIRONMENT.fullmatch(path.removeprefix(packages))
        if not (fits or is_frame or path in self.split):
            # A build has to write in its folder, so that cannot be used in place.
            fits = has_any(entry.path, *MARKS_OF_A_BUILD) or self._has_room(path, packages)
            if not (fits or is_environment):
                if has_any(entry.path, CACHE_MARK):  # A cache is made anew.
                    return
                self.split |= folders_above(() if inside else self._secrets_below(path))
                if path not in self.split:
                    self.linked.append(path)
                    return
        copy_entry(entry.path, f"{self.target}/{path}")
        self.copy_folder(f"{path}/", fits, inside)

    def _has_room(self, path: str, packages: str | None) -> bool:
        whole = f"{self.checkout.top}/{path}"
        if path not in self._unignored:
            return bool(_size_within(whole, _LARGEST_PACKAGE if packages else _LARGEST_IGNORED))
        if size := _size_within(whole, self.room):
            self.room = self.room[0] - size[0], self.room[1] - size[1]
        return bool(size)


def _is_in_build(path: str, top: str) -> bool:
    folders = (each for each in Path(path).parents if each.is_relative_to(top))
    return any(has_any(each, *MARKS_OF_A_BUILD, CACHE_MARK) for each in folders)


def _size_within(folder: str, limit: _Size) -> _Size | None:
    """Stop counting as soon as the limit is passed."""
    size, count, pending = 0, 0, [folder]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                size, count = size + entry.stat(follow_symlinks=False).st_size, count + 1
                if size > limit[0] or count > limit[1]:
                    return None
                if entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                    pending.append(entry.path)
    return size, count


def _copy_whole(source: str, target: str) -> None:
    if copy_entry(source, target) and not os.path.islink(source) and os.path.isdir(source):
        for name in os.listdir(source):
            _copy_whole(f"{source}/{name}", f"{target}/{name}")


def _make_git_folder(start: Start, checkout: Checkout, files: list[str]) -> str:
    """One commit holds the start. The user's history stays out, as it may hold what is withheld."""
    git, own = start.git(), start.root / ".git"
    git.output(
        "init", "--quiet", "--template=", f"--object-format={start.repository.object_format}"
    )
    (own / "info").mkdir()
    with (own / "config").open("a") as config:
        config.write(_GIT_CONFIG)
    (own / "info/attributes").write_text(_GIT_ATTRIBUTES)
    rules = [
        Path(each).read_bytes() for each in checkout.own_ignore_files() if os.path.isfile(each)
    ]
    (own / "info/exclude").write_bytes(b"\n".join([*rules, *map(str.encode, ALWAYS_IGNORED)]))

    small = (path for path in files if os.lstat(f"{start.root}/{path}").st_size <= MAX_FILE_BYTES)
    git.output("update-index", "--add", "-z", "--stdin", given=joined(small))
    tree = git.line("write-tree")
    git.output("update-ref", "HEAD", git.line("commit-tree", "-m", "The start", tree))
    # Builds take their version from this.
    if tag := checkout.git.line_or_none("describe", "--tags", "--abbrev=0"):
        git.run("tag", "--annotate", "--message=The start", "--", tag)
    # Every copy shares the objects, which no step can write.
    (own / "objects").rename(start.objects)
    (own / "objects/info").mkdir(parents=True)
    (own / "objects/info/alternates").write_bytes(os.fsencode(f"{start.objects}\n"))
    return tree
