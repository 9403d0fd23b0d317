"""Properties of patches and of layered folders, on random files."""

import os
import subprocess
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from repositories import state_of

from hillclimbd.runner.repository.layered_folder import LayeredFolder
from hillclimbd.runner.repository.relocation import relocated
from hillclimbd.runner.workspace import patch
from hillclimbd.runner.workspace.file_tree import ABSENT, EXECUTABLE, FILE, LINK, Blob

LINES = st.lists(
    st.sampled_from([b"a\n", b"b\n", b"c\r\n", b"\n", b"d", b"-- e\n", b"\xff\r"]), max_size=30
)
TEXTS = st.builds(Blob.of, LINES.map(b"".join), st.sampled_from([FILE, EXECUTABLE]))
BLOBS = st.one_of(
    TEXTS,
    st.just(ABSENT),
    st.builds(Blob.of, st.binary(max_size=120).map(b"\0".__add__)),
    st.builds(Blob.of, st.sampled_from([b"a", b"../outside"]), st.just(LINK)),
)
NESTED = st.dictionaries(st.sampled_from(["a", "a/b", "a/b/c", "a/d", "e"]), BLOBS, max_size=4)


def filled(root, *trees):
    files = LayeredFolder(str(root), [])
    files.fill()
    for tree in trees:
        for path, blob in tree.items():
            files.write(path, blob)
    return files


def contents(folder):
    return {
        path: (mode, content[0] if isinstance(content, tuple) else content)
        for path, (mode, content) in state_of(folder).items()
    }


@settings(max_examples=150)
@given(
    st.dictionaries(st.sampled_from(["a", "b c", 'é/"d"\\']), st.tuples(BLOBS, BLOBS), min_size=1)
)
def test_git_applies_a_patch(changes):
    with tempfile.TemporaryDirectory() as scratch:
        old, new = (
            filled(f"{scratch}/{side}", {p: both[side] for p, both in changes.items()}).root
            for side in (0, 1)
        )
        before, text = contents(old), patch.write_patch(changes)
        environment = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": scratch}
        if text:
            subprocess.run(
                ["git", "apply", "--whitespace=nowarn"],
                input=text,
                cwd=old,
                env=environment,
                check=True,
            )
        assert contents(old) == contents(new)
        assert bool(text) == (before != contents(new))


@given(TEXTS, TEXTS)
def test_dropping_every_part_gives_the_old_file(old, new):
    new = Blob.of(new.read(), old.mode)
    assert patch.without_parts(old, new, range(patch.count_parts(old, new))) == old
    assert patch.without_parts(old, new, ()) == new


@given(st.lists(NESTED, min_size=3, max_size=3))
def test_a_folder_goes_back_to_each_layer_and_follows_no_link(trees):
    with tempfile.TemporaryDirectory() as scratch:
        (outside := Path(scratch, "outside")).mkdir()
        for name in "bcd":
            (outside / name).write_text("mine")
        files, states, untouched = filled(f"{scratch}/root"), [], state_of(outside)
        for number, tree in enumerate(trees):
            # A step writes it, so the folder knows only what it finds.
            step = LayeredFolder(files.root, [])
            step.rescan()
            for path, blob in tree.items():
                step.write(path, blob)
            files.rescan()
            if number < 2:
                files.push(f"{scratch}/layer{number}")
                states.append(state_of(files.root))
        copy = LayeredFolder(f"{scratch}/copy", files.layers)
        copy.fill()
        assert state_of(copy.root) == states[1]
        for undo in files.revert, files.pop:
            undo()
            assert state_of(files.root) == states.pop()
            files.rescan()
            assert files.changed() == set()
        assert state_of(outside) == untouched


def test_only_a_whole_path_is_relocated():
    text = "/a/b /a/b/c /a/bc /a/b.old /x/a/b -I/a/b file:///a/b:/a/b/new/c"
    moved = "/a/b/new /a/b/new/c /a/bc /a/b.old /x/a/b -I/a/b/new file:///a/b/new:/a/b/new/c"
    assert relocated(text, "/a/b", "/a/b/new") == moved
