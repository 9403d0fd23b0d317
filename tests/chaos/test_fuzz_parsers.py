"""Each parser gives the right value for what is well made, and its own error for the rest."""

import json
import math
import re

import pytest
from fuzzing import any_text, encodings, fuzz, json_values, mutated
from hypothesis import assume, given
from hypothesis import strategies as st
from workload import long_only

from hillclimb_client.protocol.durations import format_duration, parse_duration
from hillclimbd.model.outcomes import Written
from hillclimbd.model.params import defaults
from hillclimbd.model.steps import Observation, Pinned, Propose
from hillclimbd.runner.agents import markers, replies
from hillclimbd.runner.agents.failures import CallFailed
from hillclimbd.runner.problems.result import NoScore, parse_result
from hillclimbd.runner.steps import propose_values
from hillclimbd.runner.workspace import candidate_store
from hillclimbd.runner.workspace.file_tree import Blob

finite = st.floats(allow_nan=False, allow_infinity=False)


def saved(documents):
    return st.builds(lambda each, encoding: json.dumps(each).encode(encoding), documents, encodings)


# Result files.

result_keys = st.sampled_from(["score", "error", "instances", "report", "split"]) | any_text
results = st.dictionaries(result_keys, json_values | st.just("validation"), max_size=5)


@fuzz
@given(finite, results, encodings)
def test_a_finite_score_is_read_exactly_whatever_lies_beside_it(score, others, encoding):
    others.pop("error", None)  # It may report a failure.
    for document in score, str(score), others | {"score": score}:
        assert parse_result(json.dumps(document).encode(encoding)).score == score


@fuzz
@given(mutated(saved(results | json_values)))
def test_any_result_can_be_journaled_as_a_score_or_as_a_cause(raw):
    try:
        read = vars(parse_result(raw))
    except NoScore as failure:
        read = {"error": str(failure), "report": failure.report}
        assert 0 < len(read["error"]) < 1000
    assert json.loads(json.dumps(read, allow_nan=False, ensure_ascii=False).encode()) == read


# Edit blocks.


def edit(search, replace):
    return "\n".join(["<<<<<<< SEARCH", *search, "=======", *replace, ">>>>>>> REPLACE", ""])


def apply(reply, program, name):
    return replies.read_reply(reply, {name: "\n".join(program)}, [name]).files[name]


def indented(lines, depth):
    return [" " * depth + line for line in lines]


statements = st.tuples(st.integers(0, 2), st.sampled_from(["a;", "b;", "ab;", "}"]))
programs = st.lists(statements.map(lambda each: "  " * each[0] + each[1]), min_size=1, max_size=8)


@fuzz
@given(programs, programs, programs, programs, st.integers(0, 8), st.sampled_from(["\n", "\r\n"]))
def test_an_edit_lands_on_its_one_match_at_that_depth(above, old, below, new, depth, line_end):
    search = [*old, "unique;"]
    program = above + indented(search, depth) + below
    edited = apply(edit(search, new).replace("\n", line_end), program, "main.c")
    assert edited.splitlines() == above + indented(new, depth) + below


@fuzz
@given(programs, programs, programs)
def test_an_edit_that_fits_two_places_is_refused(twice, between, new):
    with pytest.raises(CallFailed, match=r"matches \d+ places"):
        apply(edit(twice, new), twice + between + twice, "main.c")


MARKED = ["a = 1", "# EVOLVE-BLOCK-START", "def f():", "    return 2", "# EVOLVE-BLOCK-END", "f()"]
stretches = st.lists(st.sampled_from(MARKED) | any_text, max_size=3)
edits = st.builds(edit, st.sampled_from(MARKED).map(lambda line: [line]) | stretches, stretches)
whole_files = st.builds("```{}\n{}\n```".format, any_text, st.just("\n".join(MARKED)))
any_reply = st.lists(edits | whole_files | any_text, max_size=3).map("\n".join)


@fuzz
@given(
    mutated(any_reply.map(lambda text: text.encode(errors="replace"))),
    st.sampled_from(["solution.py", "main.c"]),
)
def test_any_reply_is_refused_or_leaves_a_file_with_its_frame(raw, name):
    try:
        written = apply(raw.decode(errors="replace"), MARKED, name)
        markers.check_frame("\n".join(MARKED), written, "solution.py")
    except (CallFailed, markers.MarkerError) as refusal:
        assert str(refusal).encode()  # noqa: PT017
        return
    kept = [line.rstrip() for line in written.split("\n") if line.strip()]
    assert (kept[0], kept[-1]) == (MARKED[0], MARKED[-1])
    if name.endswith(".py"):
        compile(written, name, "exec")


# Durations.

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
amounts = st.decimals(0, 10**6, places=2) | st.integers(0, 10**9 - 1)


@fuzz
@given(st.dictionaries(st.sampled_from(list(UNITS)), amounts, min_size=1), st.booleans())
def test_a_duration_is_the_sum_of_its_parts(parts, spaced):
    text = (" " * spaced).join(f"{parts[unit]}{unit}" for unit in UNITS if unit in parts)
    seconds = sum(float(amount) * UNITS[unit] for unit, amount in parts.items())
    assert parse_duration(text) == parse_duration(text.upper()) == pytest.approx(seconds)


@fuzz
@given(st.text("0123456789٣²._,e+- dhmsinfa\n", max_size=16) | any_text)
def test_any_text_is_a_finite_duration_or_is_refused_with_an_example(text):
    try:
        seconds = parse_duration(text)
    except ValueError as refusal:
        assert "like 90s" in str(refusal)  # noqa: PT017
    else:
        assert 0 <= seconds < math.inf
        assert re.search(r"\d", text)


@fuzz
@given(st.floats(0, 1e9))
def test_a_printed_duration_is_within_its_last_unit(seconds):
    error = 60 if seconds > 3599 else 0.5 if seconds >= 10 else 0.051
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, abs=error)


# params.json.

within_bounds = st.floats(-1e299, 1e299)


@st.composite
def ranges(draw):
    kind = draw(st.sampled_from(["int", "float"]))
    points = st.integers(-(2**53), 2**53) if kind == "int" else st.integers() | within_bounds
    low, high = sorted(draw(st.sets(points, min_size=2, max_size=2)))
    default = draw(st.sampled_from([low, high, min(max(1, low), high)]))
    optional = {"log": st.just(low > 0), "step": points.map(abs).filter(bool)}
    fixed = {"type": kind, "low": low, "high": high, "default": default}
    return fixed | draw(st.fixed_dictionaries({}, optional=optional))


choices = st.one_of(
    *(
        st.lists(each, min_size=1, max_size=3, unique=True)
        for each in (st.integers() | within_bounds, st.text("a3é\\"), st.booleans())
    )
).map(lambda listed: {"type": "categorical", "choices": listed, "default": listed[0]})
entry_keys = st.sampled_from(["type", "low", "high", "step", "log", "default", "value", "choices"])
spoilt = st.builds(dict.__or__, ranges() | choices, st.dictionaries(entry_keys, json_values))
declarations = st.dictionaries(st.sampled_from(["a", "größe"]), ranges() | choices, min_size=1)
any_declaration = st.dictionaries(st.just("a") | any_text, spoilt | json_values, max_size=2)


@fuzz
@given(mutated(saved(declarations | any_declaration)))
def test_any_params_file_is_named_as_invalid_or_reads_back_from_a_trials_copy(raw):
    files = {"params.json": Blob.of(raw)}
    written = candidate_store.describe(files)
    assert Written.model_validate_json(written.model_dump_json()) == written
    if written.params is None:
        assert written.params_error.startswith("params.json: ")
    else:
        copy = candidate_store.with_values(files, defaults(written.params), "value")
        assert candidate_store.describe(copy).params == written.params


@long_only
@pytest.mark.filterwarnings("ignore::RuntimeWarning:optuna")  # Of ranges as wide as floats go.
@fuzz
@given(declarations, st.integers(0, 99))
def test_the_tuner_proposes_valid_values_for_any_valid_declaration(declared, seed):
    files = {"params.json": Blob.of(json.dumps(declared).encode())}
    assume(space := candidate_store.describe(files).params)
    first = defaults(space)
    history = [Observation(values=first, ended=True, loss=loss) for loss in range(seed % 8)]
    step = Propose(
        space=space, history=history, taken=[first], seed=seed, on=Pinned(cores=[], pin=False)
    )
    if values := propose_values.propose(step):
        tuned = candidate_store.describe(candidate_store.with_values(files, values, "value"))
        assert tuned.params, tuned.params_error
        assert defaults(tuned.params) == values != first
