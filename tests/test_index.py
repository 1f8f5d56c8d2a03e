"""The index algebra against brute force: whatever it simplifies, the C text that comes out has the right value."""

import itertools
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from cldelegate.codegen.body import Body
from cldelegate.codegen.index import confined, every, inside, lane, maximum, minimum, ravel, unravel, variable

COUNTS = {"a": 7, "b": 4}
WIDTH = 4
SMALL = st.integers(-9, 17)
POSITIVE = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 16, 24])
seeded = settings(max_examples=250, derandomize=True, database=None, deadline=None)

# Each operation on indices, and on plain ints.
WITH_A_NUMBER = {
    "//": (lambda x, n: x // n, lambda x, n: x // n),
    "%": (lambda x, n: x % n, lambda x, n: x % n),
    "inside": (inside, lambda x, n: int(0 <= x < n)),
    "swapped": (lambda x, n: ravel(unravel(x % (3 * n), (3, n))[::-1], (n, 3)), lambda x, n: x % n * 3 + x // n % 3),
    "rejoined": (lambda x, n: ravel(unravel(x % (6 * n), (2, n, 3)), (2, n, 3)), lambda x, n: x % (6 * n)),
}
OF_TWO = {
    "+": (lambda x, y: x + y, lambda x, y: x + y),
    "-": (lambda x, y: x - y, lambda x, y: x - y),
    "minimum": (minimum, min),
    "maximum": (maximum, max),
    "every": (lambda x, y: every(inside(x, 8), inside(y, 5)), lambda x, y: int(0 <= x < 8 and 0 <= y < 5)),
}
OPERATIONS = WITH_A_NUMBER | OF_TWO
LINEAR = st.tuples(st.just("linear"), SMALL, SMALL | POSITIVE, SMALL | POSITIVE, st.sampled_from([0, 0, 1, 1, -1, 3]))
EXPRESSIONS = st.recursive(
    LINEAR,
    lambda inner: (
        st.tuples(st.sampled_from(list(WITH_A_NUMBER)), inner, POSITIVE)
        | st.tuples(st.sampled_from(list(OF_TWO)), inner, inner)
    ),
    max_leaves=5,
)
POINTS = list(itertools.product(*map(range, COUNTS.values())))


def evaluate(expression, terms, side):
    if isinstance(expression, int):
        return expression
    name, *operands = expression
    if name == "linear":
        return operands[0] + sum(term * factor for term, factor in zip(terms, operands[1:], strict=True))
    return OPERATIONS[name][side](*(evaluate(operand, terms, side) for operand in operands))


def symbolic(expression):
    return evaluate(expression, [*itertools.starmap(variable, COUNTS.items()), lane(WIDTH)], 0)


def as_c_computes(index):
    """The values of an index's C text at all POINTS. Casts to uint wrap, as they do in C."""
    body = Body()
    body.line(f"const int result = {body.text(index)};")
    text = "\n".join(line.strip().removeprefix("const int ") for line in body.lines)
    text = re.sub(r"(\d)u\b", r"\1", text.replace("(uint)", "uint").replace("(int)", "int").replace(" / ", " // "))
    code = compile(text, "index", "exec")
    scopes = [dict(zip(COUNTS, point, strict=True), uint=lambda x: x % 2**32) for point in POINTS]
    for scope in scopes:
        exec(code, scope)
    return [scope["result"] for scope in scopes]


@seeded
@given(EXPRESSIONS)
def test_values_bounds_and_alignment(expression):
    index = symbolic(expression)
    for position in range(WIDTH):
        wanted = [evaluate(expression, [*point, position], 1) for point in POINTS]
        assert as_c_computes(index.at_lane(position)) == wanted
        assert index.low <= min(wanted) and max(wanted) <= index.high
        assert all(value % index.alignment == 0 if index.alignment else value == 0 for value in wanted)
        if index.width > 1 and index.vector_start is not None:
            assert [start + position for start in as_c_computes(index.vector_start)] == wanted


@seeded
@given(EXPRESSIONS, POSITIVE)
def test_confining_keeps_what_is_in_range_and_leaves_nothing_outside(expression, extent):
    index = symbolic(expression)
    for position in range(WIDTH):
        values = as_c_computes(index.at_lane(position))
        for value, safe in zip(values, as_c_computes(confined(index, extent).at_lane(position)), strict=True):
            assert safe == value if 0 <= value < extent else 0 <= safe < extent


def test_coordinates_that_only_pass_through_cost_nothing():
    index = variable("a", 30) * 4 + lane(4)
    assert ravel(unravel(index, (3, 5, 8)), (3, 5, 8)) == index


def test_lanes_stay_adjacent_where_the_last_axis_is_whole_vectors():
    def transposed(channels):
        y, x, channel = unravel(variable("a", 12 * channels // 4) * 4 + lane(4), (3, 4, channels))
        return ravel([x, y, channel], (4, 3, channels))

    assert transposed(8).vector_start is not None
    assert transposed(6).vector_start is None
