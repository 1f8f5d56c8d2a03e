"""Every operator in every format against LiteRT, on the device's own target and on a small GPU's."""

import functools
import zlib

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from builder import run_interpreter, run_litert
from operator_cases import CASES, Case, Maker

from cldelegate import Interpreter
from cldelegate.codegen.target import FAMILIES
from cldelegate.graph import Graph
from cldelegate.ops import REGISTRY
from cldelegate.writer import write_model

# These have no reference kernel, or one that departs from TensorFlow and from LiteRT's default.
ORACLES = {
    "MaxPoolingWithArgmax2D": OpResolverType.AUTO,
    "MaxUnpooling2D": OpResolverType.AUTO,
    "LOCAL_RESPONSE_NORMALIZATION": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "SEGMENT_SUM": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "STABLEHLO_AND": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


def family(case):
    return REGISTRY[case.operator].lower.__module__.rpartition(".")[2]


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
    makers = [solved(case)[0] for case in cases]
    nodes, inputs, outputs, values = (
        [item for maker in makers for item in getattr(maker, part)] for part in ("nodes", "inputs", "outputs", "values")
    )
    interpreter = Interpreter(model_content=write_model(Graph(nodes, inputs, outputs)), device=device)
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
