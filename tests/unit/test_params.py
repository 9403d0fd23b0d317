import json
import os

import pytest

from hillclimbd.model.steps import Observation, Pinned, Propose
from hillclimbd.problems.supplied.hillclimb import spaces
from hillclimbd.runner import code
from hillclimbd.runner.tuner import propose

RATE = {"type": "float", "low": 0.01, "high": 1, "default": 1}


def test_values_overlay_defaults(tmp_path):
    path = tmp_path / "params.json"
    assert spaces.params({"a": 1}, path) == {"a": 1}
    path.write_text(json.dumps({"a": RATE, "b": RATE | {"value": 0.5}}), encoding="utf-16")
    found = spaces.params({"a": 0, "c": 2}, path)
    assert (found, type(found["a"])) == ({"a": 1, "b": 0.5, "c": 2}, float)


def test_numbers_as_people_write_them():
    declared = {"n": {"type": "int", "low": "1", "high": 9.0, "default": "3"}}
    assert repr(spaces.parse(json.dumps(declared).encode())["n"]["default"]) == "3"


@pytest.mark.parametrize(
    "declared",
    [
        {},
        [],
        {"a": 3},
        {"not a name": RATE},
        {"a": RATE | {"default": 2}},
        {"a": RATE | {"low": 0, "log": True}},
        {"a": RATE | {"high": float("inf")}},
        {"a": RATE | {"type": "int"}},
        {"a": RATE | {"choices": [1]}},
        {"a": {"type": "categorical", "choices": [1, "1"], "default": 1}},
        {"a": {"type": "categorical", "choices": [[1]], "default": [1]}},
        {"a": {"type": "categorical", "choices": ["x"], "default": "y"}},
    ],
)
def test_an_invalid_declaration_is_named_and_not_used(declared):
    written = code.describe({"params.json": json.dumps(declared).encode()})
    assert (written.params, written.params_error[:12]) == (None, "params.json:")


def test_proposals_keep_to_the_grid_and_end_when_all_are_taken():
    declared = {
        "n": {"type": "int", "low": 1, "high": 10, "step": 4, "log": True, "default": 2},
        "kind": {"type": "categorical", "choices": [True, False], "default": True},
    }
    space = code.describe({"params.json": json.dumps(declared).encode()}).params
    floor = Pinned(cores=[min(mask := os.sched_getaffinity(0))], pin=True)
    taken = [{"n": 2, "kind": True}]
    for seed in range(20):
        history = [Observation(values=each, ended=each["kind"], loss=None) for each in taken]
        if values := propose(
            Propose(space=space, history=history, taken=taken, seed=seed, on=floor)
        ).values:
            taken.append(values)
    assert sorted(each["n"] for each in taken) == [1, 1, 2, 5, 5, 9, 9]
    assert os.sched_getaffinity(0) == mask
