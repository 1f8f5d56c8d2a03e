"""Every operator in every format against LiteRT, on the device's own target and on a small GPU's."""

import functools
import zlib

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from builder import Builder, run_interpreter, run_litert
from operator_cases import CASES
from operator_maker import Case, Maker, side_by_side

import operator_table
from cldelegate import Interpreter
from cldelegate.codegen.target import FAMILIES
from cldelegate.ops import REGISTRY

# These have no reference kernel, or one that departs from TensorFlow and from LiteRT's default.
ORACLES = {
    "MaxPoolingWithArgmax2D": OpResolverType.AUTO,
    "MaxUnpooling2D": OpResolverType.AUTO,
    "LOCAL_RESPONSE_NORMALIZATION": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "SEGMENT_SUM": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "STABLEHLO_AND": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


def family(case):
    return REGISTRY[case.operator].family


@functools.cache
def solved(case):
    """The case's model, and LiteRT's answer."""
    maker = Maker(case, zlib.crc32(f"{case.operator} {case.format}".encode()))
    oracle = ORACLES.get(case.operator, OpResolverType.BUILTIN_REF)
    return maker, run_litert(maker.model(maker.outputs), maker.values, oracle)


def departure(got, want):
    """How an output breaks the numeric contract, if it does."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype} {got.shape} is not {want.dtype} {want.shape}"
    agrees = got == want
    if want.dtype.kind == "f":
        got, want, step = got.astype(float), want.astype(float), np.finfo(want.dtype).eps
        typical = np.median(np.abs(want[np.isfinite(want)])) if np.isfinite(want).any() else 0
        agrees = np.isclose(got, want, max(1e-4, step), 1e-5 * min(typical, 100) + 1e-7 * (typical > 1e-30), True)
    return None if agrees.all() else f"{np.sum(~agrees)} of {want.size}: {got[~agrees][:4]} is not {want[~agrees][:4]}"


def failures(cases, device):
    """Runs the cases side by side in one model, which compiles one program."""
    model, values = side_by_side([solved(case)[0] for case in cases])
    interpreter = Interpreter(model_content=model, device=device)
    results = iter(run_interpreter(interpreter, values))
    plan = interpreter.plan_summary()
    assert not plan["fallback_ops"], (plan["fallback_ops"], plan["fallback_reasons"])
    found = [(case.label, departure(next(results), want)) for case in cases for want in solved(case)[1]]
    return [f"{label}: {fault}" for label, fault in found if fault]


@pytest.fixture(params=["own", "small GPU"])
def shaped_device(request, device):
    return device if request.param == "own" else device.with_target(FAMILIES["mali"])


@pytest.mark.parametrize("name", sorted({family(case) for case in CASES}))
def test_operators_run_on_the_device_and_agree_with_litert(name, shaped_device):
    assert failures([case for case in CASES if family(case) == name], shaped_device) == []


def test_every_operator_has_a_case_in_each_format():
    offered = {(name, format) for name, entry in REGISTRY.items() for format in entry.formats}
    assert offered == {(case.operator, case.format) for case in CASES}
    assert len(REGISTRY) >= 120


def test_the_documented_table_is_current():
    assert operator_table.PAGE.read_text() == operator_table.current_page(), "run scripts/operator_table.py"


# The operator, its format, its model, a value that its last input must not hold, and the complaint.
FAULTS = [
    ("GATHER", "int8", lambda m: m(m.x(5, 4), m.given([4, 0])), 5, "out of bounds"),
    ("GATHER", "float32", lambda m: m(m.x(5), m.given(np.array([4, 0, 1, 1]))), 2**32, "out of bounds"),
    ("GATHER_ND", "float32", lambda m: m(m.x(3, 5), m.given([[2, 4]])), -1, "out of bounds"),
    ("EMBEDDING_LOOKUP", "float32", lambda m: m(m.given([3]), m.weights(5, 8), dtype="f4"), 2**30, "out of bounds"),
    ("SCATTER_ND", "float32", lambda m: m(m.given([[1]]), m.weights(1, 4), [2, 4], dtype="f4"), 2, "out of bounds"),
    ("UNSORTED_SEGMENT_SUM", "int32", lambda m: m(m.x(2, 4), m.given([0, 1]), 2, shape=(2, 4)), 2, "out of bounds"),
    ("REVERSE_SEQUENCE", "int32", lambda m: m(m.x(1, 4), m.given([3]), seq_dim=1), 5, "out of bounds"),
    ("DIV", "int32", lambda m: m(m.x(8), m.nonzero(8)), 0, "division by 0"),
    ("DIV", "int8", lambda m: m(m.x(8), m.nonzero(8, grid=(0.1, 7))), 7, "division by 0"),
    ("FLOOR_DIV", "float32", lambda m: m(m.x(8), m.nonzero(8)), 0, "division by 0"),
    ("FLOOR_MOD", "int64", lambda m: m(m.x(8), m.nonzero(8)), 0, "division by 0"),
    ("POW", "int32", lambda m: m(m.x(2), m.given([1, 2])), -1, "negative"),
    ("RSQRT", "int8", lambda m: m(m.given(np.int8([9, 90]), (0.1, 3))), 2, "positive"),
]


@pytest.mark.parametrize(("name", "format", "build", "bad", "complaint"), FAULTS)
def test_bad_values_raise_as_in_litert_and_the_next_run_is_right(name, format, build, bad, complaint, shaped_device):
    maker, (want,) = solved(Case(name, format, build, name))
    model, spoilt = maker.model(maker.outputs), [value.copy() for value in maker.values]
    spoilt[-1].flat[-1] = bad
    with pytest.raises(RuntimeError):
        run_litert(model, spoilt)
    interpreter = Interpreter(model_content=model, device=shaped_device, allow_fallback=False)
    with pytest.raises(RuntimeError, match=f"{name}.*{complaint}"):
        run_interpreter(interpreter, spoilt)
    assert departure(run_interpreter(interpreter, maker.values)[0], want) is None


REFUSALS = [
    ("LESS", "int8", lambda m: m(x := m.x(8, grid=(1.5, 0)), x, dtype=bool), "a scale of 1 or more"),
    ("TOPK_V2", "int32", lambda m: m(m.x(20000), 2, shape=(2,), outputs=2), "the CPU is faster"),
    ("ADD", "complex64", lambda m: m.op("MUL", [m.x(4), m.x(4)]), "no complex64"),
]


@pytest.mark.parametrize(("name", "format", "build", "reason"), REFUSALS)
def test_what_the_device_refuses_runs_on_litert_with_a_reason(name, format, build, reason, device):
    maker, wanted = solved(Case(name, format, build, name))
    interpreter = Interpreter(model_content=maker.model(maker.outputs), device=device)
    np.testing.assert_equal(run_interpreter(interpreter, maker.values), wanted)
    assert reason in str(interpreter.plan_summary()["fallback_reasons"])


def test_the_lowest_integer_over_minus_one_does_not_trap(device):
    builder = Builder()
    operands = [builder.input((1,), np.int32) for _ in range(2)]
    model = builder.model([builder.op(name, operands) for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD")])
    results = run_interpreter(Interpreter(model_content=model, device=device), np.int32([[-(2**31)], [-1]]))
    assert np.concatenate(results).tolist() == [-(2**31), -(2**31), 0]


def test_softmax_of_many_equal_classes_rounds_to_zero(device):
    """LiteRT's reference kernel ends the process here."""
    builder = Builder()
    scores = builder.input((1, 5000), np.int8, (0.1, 0))
    model = builder.model(builder.op("SOFTMAX", [scores], quantization=(1 / 256, -128), beta=1.0))
    (shares,) = run_interpreter(Interpreter(model_content=model, device=device), [np.zeros((1, 5000), np.int8)])
    assert np.all(shares == -128)


SMOOTH_FUNCTIONS = {
    "LOGISTIC": lambda x: np.exp(-np.logaddexp(0, -x)),
    "TANH": np.tanh,
    "ELU": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "SOFTMAX": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=1, keepdims=True)),
}


@pytest.mark.parametrize("name", SMOOTH_FUNCTIONS)
def test_exponentials_keep_their_relative_accuracy_far_into_the_tails(name, shaped_device):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 1998), np.linspace(0, 110, 2000), [np.inf, np.nan]])
    x = np.float32([-sizes, 0 * sizes.clip(0, 1) if name == "SOFTMAX" else sizes]).T.repeat(8, axis=1)
    builder = Builder()
    model = builder.model(builder.op(name, [builder.input(x.shape)], **{"beta": 1.0} if name == "SOFTMAX" else {}))
    (got,) = run_interpreter(Interpreter(model_content=model, device=shaped_device), [x])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, SMOOTH_FUNCTIONS[name](x.astype(np.float64)), rtol=1e-5, atol=2e-38)


def test_pointwise_steps_and_joins_share_the_stage_of_a_reduction(shaped_device):
    builder = Builder()
    mean = builder.op("MEAN", [builder.input((1, 6, 6, 8)), [1, 2]])
    gate = builder.op("MUL", [mean, builder.op("LOGISTIC", [mean])])
    model, inputs = builder.model(builder.op("CONCATENATION", [gate, mean], axis=1)), builder.random_inputs()
    interpreter = Interpreter(model_content=model, device=shaped_device)
    assert departure(run_interpreter(interpreter, inputs)[0], run_litert(model, inputs)[0]) is None
    assert len(interpreter.profile()) == 1


@pytest.mark.parametrize("name", ["ADD", "SUB"])
def test_sums_of_8_bits_are_exact_for_every_pair_of_values(name, device):
    """Most of them run as a line with fitted factors."""
    builder, values = Builder(), np.arange(-128, 128, dtype=np.int8)
    outputs = []
    for _ in range(12):
        *grids, grid = zip(
            builder.generator.uniform(0.01, 0.2, 3), builder.generator.integers(-128, 128, 3), strict=True
        )
        operands = [builder.input(shape, np.int8, each) for shape, each in zip([(256, 1), (256,)], grids, strict=True)]
        outputs.append(builder.op(name, operands, quantization=grid))
    model, inputs = builder.model(outputs), [values[:, None], values] * len(outputs)
    interpreter = Interpreter(model_content=model, device=device, allow_fallback=False)
    np.testing.assert_equal(run_interpreter(interpreter, inputs), run_litert(model, inputs))
