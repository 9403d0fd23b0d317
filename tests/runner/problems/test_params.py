import json
import os

import pytest

from hillclimbd.model.steps import Observation, Pinned, Propose
from hillclimbd.runner.problems.supplied.hillclimb import spaces
from hillclimbd.runner.problems.supplied.hillclimb.spaces.params_file import parse
from hillclimbd.runner.steps.propose_values import propose
from hillclimbd.runner.workspace import candidate_store
from hillclimbd.runner.workspace.file_tree import Blob

RATE = {"type": "float", "low": 0.01, "high": 1, "default": 1}
CLEAN = {
    "n": {"type": "int", "low": 1, "high": 9, "default": 3, "value": 7},
    "rate": {"type": "float", "low": 1e-6, "high": 1, "log": True, "default": 1e-4},
    "größe": {"type": "categorical", "choices": ["é", "3"], "default": "é"},
    "width": {"type": "categorical", "choices": [8, 16], "default": 16},
    "on": {"type": "categorical", "choices": [True, False], "default": True},
}


def test_values_overlay_defaults(tmp_path):
    path = tmp_path / "params.json"
    assert spaces.params({"a": 1}, path) == {"a": 1}
    path.write_text(json.dumps({"a": RATE, "b": RATE | {"value": 0.5}}), encoding="utf-16")
    found = spaces.params({"a": 0, "c": 2}, path)
    assert (found, type(found["a"])) == ({"a": 1, "b": 0.5, "c": 2}, float)


def test_the_path_comes_before_the_variable_and_that_before_the_folder(tmp_path, monkeypatch):
    for name in "params", "variable", "path":
        (tmp_path / f"{name}.json").write_text(json.dumps({name: RATE}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(spaces.PARAMS_ENV, raising=False)
    assert spaces.params() == {"params": 1}
    monkeypatch.setenv(spaces.PARAMS_ENV, "variable.json")
    assert (spaces.params(), spaces.params(path="path.json")) == ({"variable": 1}, {"path": 1})


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1"])
def test_files_as_editors_save_them(tmp_path, encoding, line_end):
    text = json.dumps(CLEAN, indent=2, ensure_ascii=False).replace("\n", line_end)
    (path := tmp_path / "params.json").write_bytes(text.encode(encoding))
    assert spaces.load_params_file(path) == CLEAN
    assert spaces.params(path=path) == {
        "n": 7,
        "rate": 0.0001,
        "größe": "é",
        "width": 16,
        "on": True,
    }


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("n", {"low": "1", "high": 9.0, "default": " 3 ", "value": "7e0", "type": "Int"}),
        ("rate", {"default": "1e-4", "log": "true"}),
        ("rate", {"log": "Yes", "step": None}),
        ("rate", {"log": 1}),
        ("width", {"default": "16"}),
        ("on", {"default": "yes"}),
    ],
)
def test_values_as_people_type_them(name, typed):
    found, clean = (
        parse(json.dumps({name: entry}).encode()) for entry in (CLEAN[name] | typed, CLEAN[name])
    )
    assert repr(found) == repr(clean)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "line 1 column 1"),
        (" " * 70_000, "over 65536 bytes"),
        ("[" * 60_000, "nested too deep"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        (json.dumps({f"p{n}": RATE for n in range(101)}), "1 to 100 entries"),
        (json.dumps({"a": RATE | {"default": "0,5"}}), "a has '0,5' as its default"),
    ],
    ids=["empty", "large", "deep", "a key twice", "many", "a decimal comma"],
)
def test_a_bad_file_raises_with_its_path_and_the_reason(tmp_path, text, reason):
    (path := tmp_path / "params.json").write_text(text)
    with pytest.raises(spaces.ParamsError, match=reason) as raised:
        spaces.params(path=path)
    assert str(raised.value).startswith(f"{path}: ")


def test_brackets_in_a_string_are_not_nesting():
    choice = '\\"' + "[" * 20
    declared = {"a": {"type": "categorical", "choices": [choice], "default": choice}}
    assert parse(json.dumps(declared).encode()) == declared


def test_each_bad_entry_is_a_violation():
    assert spaces.check_params_space(CLEAN) == []
    found = spaces.check_params_space({"a": 3, "b": RATE, "c": RATE | {"step": 0}})
    assert [each.path for each in found] == ["params.json[a]", "params.json[c]"]


def test_a_trial_gets_values_and_a_child_gets_defaults():
    declared = {"a": RATE | {"value": 0.2}, "b": RATE}
    trial = spaces.with_values(declared, {"b": 0.5})
    assert trial == {"a": RATE | {"value": 1}, "b": RATE | {"value": 0.5}}
    assert spaces.params_values(trial) == {"a": 1, "b": 0.5}
    assert spaces.fold_defaults(trial, {"b": 0.5}) == {"a": RATE, "b": RATE | {"default": 0.5}}
    assert spaces.params_values(declared) == {"a": 0.2, "b": 1}


def test_a_description_has_a_line_for_each_parameter():
    lines = spaces.describe_params(CLEAN, {"width": 8}).splitlines()
    assert lines[-2:] == [
        "rate = 0.0001 (float from 1e-06 to 1, on a log scale)",
        "width = 16 (8 or 16); now 8",
    ]


@pytest.mark.parametrize(
    "declared",
    [
        {},
        [],
        {"a": 3},
        {"not a name": RATE},
        {"a": RATE | {"default": "nan"}},
        {"a": RATE | {"default": True}},
        {"\ud800": RATE},
        {"a": {"type": "categorical", "choices": [[1]], "default": [1]}},
    ],
)
def test_a_declaration_with_nothing_usable_is_named_and_not_used(declared):
    written = candidate_store.describe({"params.json": Blob.of(json.dumps(declared).encode())})
    assert (written.params, written.params_error[:12]) == (None, "params.json:")


@pytest.mark.parametrize(
    ("entry", "value"),
    [
        (3, 3),
        (RATE | {"default": 2}, 2.0),
        (RATE | {"low": 0, "log": True}, 1.0),
        (RATE | {"high": float("inf")}, 1.0),
        (RATE | {"high": 10**400}, 1.0),
        (RATE | {"value": 2}, 2.0),
        (RATE | {"log": "maybe"}, 1.0),
        (RATE | {"type": ["float"]}, 1),
        (RATE | {"type": "int"}, 1),
        (RATE | {"type": "int", "default": 0.5}, 0.5),
        ({"type": "int", "low": 0, "high": 2**64, "default": 1}, 1),
        ({"type": "bool", "default": True}, True),
        ({"type": "categorical", "choices": [0, 1], "default": True}, True),
        ({"type": "categorical", "choices": [1, 1.0], "default": 1}, 1),
        ({"type": "categorical", "choices": [1, "1"], "default": 1}, 1),
        ({"type": "categorical", "choices": ["x"], "default": "y"}, "y"),
    ],
)
def test_a_faulty_entry_is_a_violation_and_is_used_as_a_constant(entry, value):
    declared = {"a": entry, "b": RATE}
    assert [each.path for each in spaces.check_params_space(declared)] == ["params.json[a]"]
    used = parse(json.dumps(declared).encode())
    assert used["b"] == RATE
    assert repr(spaces.params_values(used)["a"]) == repr(value)
    assert set(used["a"].get("choices") or [used["a"]["low"], used["a"]["high"]]) == {value}


@pytest.mark.parametrize(
    "entry",
    [{"type": "float", "high": 4, "step": 1e-308}, {"type": "int", "high": 2**53, "step": 7}],
)
def test_a_step_may_be_tiny_beside_its_range(entry):
    raw = json.dumps({"a": entry | {"low": 1, "default": 1}}).encode()
    space, unpinned = (
        candidate_store.describe({"params.json": Blob.of(raw)}).params,
        Pinned(cores=[], pin=False),
    )
    value = propose(Propose(space=space, history=[], taken=[], seed=0, on=unpinned))["a"]
    assert 1 < value <= entry["high"]
    assert entry["type"] == "float" or value % 7 == 1


def test_proposals_keep_to_the_grid_and_end_when_all_are_taken():
    declared = {
        "n": {"type": "int", "low": 1, "high": 10, "step": 4, "log": True, "default": 2},
        "kind": {"type": "categorical", "choices": [True, False], "default": True},
    }
    space = candidate_store.describe({"params.json": Blob.of(json.dumps(declared).encode())}).params
    floor = Pinned(cores=[min(mask := os.sched_getaffinity(0))], pin=True)
    taken = [{"n": 2, "kind": True}]
    for seed in range(20):
        history = [Observation(values=each, ended=each["kind"], loss=None) for each in taken]
        if values := propose(
            Propose(space=space, history=history, taken=taken, seed=seed, on=floor)
        ):
            taken.append(values)
    assert sorted(each["n"] for each in taken) == [1, 1, 2, 5, 5, 9, 9]
    assert os.sched_getaffinity(0) == mask


def test_a_float_bound_that_no_float_can_hold_is_one_of_the_values():
    odd = 2**53 + 3
    declared = {"x": {"type": "float", "low": 0, "high": odd, "default": odd}}
    files = {"params.json": Blob.of(json.dumps(declared).encode())}
    high = candidate_store.describe(files).params["x"].high
    assert (
        candidate_store.describe(candidate_store.with_values(files, {"x": high}, "default"))
        .params["x"]
        .default
        == high
    )
