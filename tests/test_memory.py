"""Where tensors and weights are put."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest
from builder import run_interpreter
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import Layers
from targets import GPUS, TARGETS, plan_for

from cldelegate import Interpreter
from cldelegate.codegen.scope import ALIGNMENT
from cldelegate.planner.memory import Lifetime, lay_out, pack_constants

LIFETIMES = st.builds(
    lambda nbytes, first, length: Lifetime(nbytes, first, first + length),
    st.integers(0, 2000),
    st.integers(0, 12),
    st.integers(0, 4) | st.just(np.inf),
)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(LIFETIMES, max_size=25), st.sampled_from([2048, 5000, 10**9]))
def test_no_two_live_tensors_overlap(lifetimes, limit):
    places, sizes = lay_out("arena", dict(enumerate(lifetimes)), limit)
    placed = [(places[number], lifetime) for number, lifetime in enumerate(lifetimes)]
    for place, lifetime in placed:
        assert place.offset % ALIGNMENT == 0 and place.offset + lifetime.nbytes <= sizes[place.buffer] <= limit
    for (here, one), (there, other) in itertools.combinations(placed, 2):
        if here.buffer == there.buffer and one.first <= other.last and other.first <= one.last:
            assert here.offset + one.nbytes <= there.offset or there.offset + other.nbytes <= here.offset


def test_a_longer_chain_needs_no_more_memory():
    def arena_bytes(length):
        net = Layers()
        x = net.image((1, 16, 16, 8))
        for _ in range(length):
            x = net.depthwise(x)
        return sum(plan_for(net.model(x), TARGETS["generic"]).arenas.values())

    assert arena_bytes(20) == arena_bytes(4) < 5 * 16 * 16 * 8 * 4


def test_constants_are_packed_once_and_found_again():
    arrays = {"one": np.arange(100, dtype=np.int32), "other": np.ones(7, np.int8)}
    arrays["same"] = arrays["one"].reshape(10, 10).copy()
    places, blocks = pack_constants(arrays.items(), {}, 2**20)
    assert places["one"] == places["same"] != places["other"]
    for key, place in places.items():
        assert blocks[place.buffer].data[place.offset :].tobytes().startswith(arrays[key].tobytes())
    again, more = pack_constants([("new", np.zeros(3)), ("other", arrays["other"])], blocks, 2**20)
    assert again["other"] == places["other"]
    assert [block.nbytes for name, block in more.items() if name not in blocks] == [ALIGNMENT]


def test_host_copies_of_weights_are_freed(gpu_like_device, empty_cache):
    """The file's own bytes stay, for later resizes; they were allocated before the count starts."""

    def load(columns):
        net = Layers()
        model, inputs = net.model(net.dense(net.image((1, 2048)), columns)), net.random_inputs()
        tracemalloc.start()
        try:
            interpreter = Interpreter(model_content=model, device=gpu_like_device, allow_fallback=False)
            run_interpreter(interpreter, inputs)
            gc.collect()
            return tracemalloc.get_traced_memory()[0] / len(model), interpreter.plan
        finally:
            tracemalloc.stop()

    load(16)  # imports and templates
    for _ in ("planned", "from the cache"):
        share_kept, plan = load(1024)
        assert share_kept < 0.2 and plan.blocks and all(block.data is None for block in plan.blocks.values())


@pytest.mark.parametrize(("size", "is_read", "direct"), [(8, False, 1), (8, True, 0), (200, False, 0)])
def test_kernels_write_to_the_host_only_a_few_results_that_none_of_them_reads(size, is_read, direct):
    net = Layers()
    x = net.convolution(net.image((1, size, size, 4), "float32"), 4, (3, 3))
    plan = plan_for(net.model([x] * is_read + [net.convolution(x, 4, (3, 3))]), GPUS["nvidia"])
    assert len(plan.direct) == direct
    assert not {plan.slots[key].place.buffer for key in plan.steps[0].uploads} & set(plan.direct)
