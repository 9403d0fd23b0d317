"""Strategies for input that is nearly right, which reaches further than random bytes do."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# `make chaos` loads a profile with many examples. The usual one is cut down, to keep CI short.
fuzz = settings(
    max_examples=25 if settings().derandomize else settings().max_examples,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

# With halves of surrogate pairs, which JSON can spell and UTF-8 cannot.
any_text = st.text(st.characters() | st.sampled_from('\ud800\0\n"\\'), max_size=12)
numbers = st.integers() | st.floats() | st.sampled_from([10**400, 2**63, 1e299, 5e-324, -0.0])
json_values = st.recursive(
    st.none() | st.booleans() | numbers | numbers.map(str) | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=5,
)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])


@st.composite
def mutated(draw, originals):
    """Up to three stretches are replaced by other bytes, or by a copy of another stretch."""
    data = draw(originals)
    for _ in range(draw(st.integers(0, 3))):
        start, source = (draw(st.integers(0, len(data))) for _ in range(2))
        new = draw(st.binary(max_size=3) | st.just(data[source : source + 8]))
        data = data[:start] + new + data[start + draw(st.integers(0, 8)) :]
    return data
