"""The table of cases for every operator. A case runs in all formats of its operator, or in those that it names."""

import struct

import numpy as np
from builder import SAME, VALID
from operator_maker import NARROW, Case

from cldelegate.ops import REGISTRY, arithmetic, logic, unary

BRIEF = "float32 int8"
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


CASES = []


def case(operators, build, formats=None):
    for name in operators.split() if isinstance(operators, str) else operators:
        chosen = [each for each in REGISTRY[name].formats if formats is None or each in formats.split()]
        CASES.extend(
            Case(name, each, build, f"{name} {each} (line {build.__code__.co_firstlineno})") for each in chosen
        )


def unit_grid(dtype, low=0):
    """The fixed quantization of an output in [low, 1)."""
    if dtype.name not in NARROW:
        return None
    if dtype == np.int16:
        return 2**-15, 0
    return (1 - low) / 256, np.iinfo(dtype).min - 128 * low


# One input


def root(m):
    grid = m.grid()
    return m.rescaled(m.given(np.maximum(m.data((3, 37)), grid[1]), grid) if grid else m.x(3, 37), reach=3)


case(sorted(unary.ROWS.keys() - {"SQRT", "RSQRT", "LOGISTIC", "TANH", "LEAKY_RELU"}), lambda m: m.rescaled(m.x(3, 37)))
case("SQRT RSQRT", root)
case("LOGISTIC", lambda m: m(m.x(2, 40), quantization=unit_grid(m.dtype)))
case("TANH", lambda m: m(m.x(2, 40), quantization=unit_grid(m.dtype, -1)))
case("LEAKY_RELU", lambda m: m.rescaled(m.x(2, 1, 2, 3, 2, 4), alpha=1.5))
case("GELU", lambda m: m.rescaled(m.x(99), approximate=True), BRIEF)
case("RELU RELU6", lambda m: m(m.x(300)), "int8 int16")
case("ABS", lambda m: m(m.x(40, plain=True)), "int16")

# Two inputs

case("ADD SUB MUL", lambda m: m.rescaled(m.x(2, 1, 3, 1, 2, 8), m.x(4, 1, 5, 2, 1), reach=20))
case("ADD SUB MUL", lambda m: m.rescaled(m.x(9, 20), m.weights(20), fused_activation_function=RELU6), f"{BRIEF} int32")
case(
    "ADD SUB MUL DIV",
    lambda m: m.rescaled(m.constant(m.dtype.type(90), quantization=m.grid()), m.nonzero(99, grid=m.grid())),
    "float32 uint8 int16",
)
case("ADD SUB MUL SQUARED_DIFFERENCE", lambda m: m.rescaled(x := m.x(70), x, reach=99), BRIEF)
case("ADD SUB", lambda m: m(m.x(300, grid=(0.1, 3)), m.x(300, grid=(0.1, 9)), quantization=(0.2, 5)), "int8")
case("ADD SUB", lambda m: m(m.x(99, grid=(2**-9, 0)), m.x(99, grid=(2**-12, 0))), "int16")
case("ADD MUL", lambda m: m(m.x(3, 9, plain=True), m.x(9, plain=True)), "int16")
case("ADD", lambda m: m(m.x(), m.x()), "float32")
case(
    "PRELU", lambda m: m.rescaled(m.x(2, 3, 5, 12), m.weights(1, 1, 12, dtype="int8" if m.dtype == np.int16 else None))
)
case("SQUARED_DIFFERENCE", lambda m: m.rescaled(m.x(6, 1, 8), m.x(5, 1), reach=200))
case("DIV", lambda m: m.rescaled(m.x(6, 1, 8), m.nonzero(5, 8, grid=m.grid())))
case("DIV", lambda m: m.rescaled(m.x(99), m.constant(np.int8(-50), quantization=(0.1, 3))), "int8")
case("FLOOR_DIV FLOOR_MOD", lambda m: m(m.x(6, 1, 8, plain=True), m.nonzero(5, 8)))
case("FLOOR_DIV FLOOR_MOD DIV", lambda m: m(m.x(40, 1), [-7, -1, 1, 3]), "int32")
case("FLOOR_DIV", lambda m: m(m.given(np.arange(40, dtype=np.float32) / 10), 0.1), "float32")
case("MAXIMUM MINIMUM ATAN2 BITWISE_XOR", lambda m: m(x := m.x(5, 21), m.like(x, 5, 21)))
case("MAXIMUM MINIMUM", lambda m: m(x := m.x(2, 1, 3, 1, 4), m.like(x, 2, 1, 3, 1)), BRIEF)
case([name for name in arithmetic.ROWS if "HLO" in name], lambda m: m(m.x(50, plain=True), m.x(50, plain=True)))
case("RIGHT_SHIFT", lambda m: m(m.x(5, 8, plain=True), m.given(np.array([0, 1, 3, 7, 8, 15, 40, -2]).astype(m.dtype))))
case("POW", lambda m: m(m.x(9, 8), m.x(8)), "float32")
POWERS = np.float32([1, 2, 3, 5, -2, 0, 2.5, 1.000002, 2.999998])
case("POW", lambda m: [m(m.x(90, special=0.5), y) for power in POWERS for y in (power, m.given(power))], "float32")
case("POW", lambda m: m(m.given([[-3], [0], [2], [5]]), m.given([0, 1, 2, 5, 9])), "int32")
case("ADD_N", lambda m: m(x := m.x(4, 9), m.x(4, 9), x))


def comparison(m):
    x, y = (m.data(shape, special=0.5) for shape in ((9, 1, 8), (5, 8)))
    x[:5, 0], grid = y, m.grid()
    x[5:, 0] = y[:4] + m.dtype.type(1)
    return [
        m(m.given(x, grid), m.given(y, each), dtype=bool)
        for each in (grid, *[m.grid()] * (m.dtype.name in ("int8", "int16")))
    ]


case(logic.COMPARISONS, comparison)
case("LOGICAL_AND LOGICAL_OR", lambda m: m(m.x(7, 1), m.x(3, 1, 9)))
case("LOGICAL_NOT", lambda m: m(m.x(21)))


def choice(condition, other):
    def build(m):
        x = m.x(4, 3, 5)
        return m(m.x(*condition, dtype=bool), x, m.like(x, *other), dtype=m.dtype, quantization=x.quantization)

    return build


case("SELECT", choice((4, 3, 5), (4, 3, 5)))
case("SELECT", choice((4,), (4, 3, 5)), BRIEF)
case("SELECT_V2", choice((2, 1, 3, 1), (5,)))

# Conversions

PER_CHANNEL = ([0.02, 0.1, 0.3], [0, 4, -9], 1)
case("QUANTIZE", lambda m: [m(m.x(99), dtype=to, quantization=m.grid(dtype=to)) for to in NARROW], "float32 float16")
case(
    "QUANTIZE", lambda m: m(m.given(np.arange(-40, 40, dtype="f4") / 4), dtype="int8", quantization=(0.5, 3)), "float32"
)
case("QUANTIZE", lambda m: m(m.x(2, 3, 8), dtype="int8", quantization=PER_CHANNEL), "float32")
case("QUANTIZE", lambda m: [m(m.x(300), dtype=to, quantization=m.grid(20, to)) for to in NARROW[:2]], "int8 uint8")
case("QUANTIZE", lambda m: m(m.x(300, grid=(0.1, 130)), dtype="int8", quantization=(0.1, 2)), "uint8")
case("QUANTIZE", lambda m: [m(m.x(99), dtype=to, quantization=m.grid(5, to)) for to in ("int8", "int16")], "int16")
case("QUANTIZE", lambda m: m(m.x(99), dtype="int32", quantization=(1e-5, 0)), "int16")
case("QUANTIZE", lambda m: m(m.x(99, grid=(0.01, 0)), dtype="int8", quantization=(0.1, 3)), "int32")
case("DEQUANTIZE", lambda m: m(m.x(3, 33), dtype="float32"))
case("DEQUANTIZE", lambda m: m(m.x(2, 3, 8, grid=PER_CHANNEL), dtype="float32"), "int8")
case("CAST", lambda m: [m(m.x(40, plain=True), dtype=to) for to in ("float32", "uint8", "int64")])
case("CAST", lambda m: [m(m.x(40, special=0.5), dtype=to) for to in ("float16", "int32", "uint32", "bool")], "float32")
case("BITCAST", lambda m: m(m.x(5, 8 // m.dtype.itemsize, plain=True), dtype="int64"))
case("BITCAST", lambda m: [m(m.x(3, 7), dtype=to) for to in ("float32", "int8", "uint16")], "int32")
case("FAKE_QUANT", lambda m: m(m.x(99), min=-2.1, max=4.3, num_bits=8))
case("BUCKETIZE", lambda m: m(m.x(3, 20), dtype="int32", boundaries=[-300.0, -1.5, 0.0, 2.5, 40.0]))

# Moving elements

case("RESHAPE", lambda m: m(m.x(2, 3, 4), [4, -1]))
case("SQUEEZE", lambda m: m(m.x(2, 1, 4)))
case("EXPAND_DIMS", lambda m: m(m.x(2, 4), 1))
case("TRANSPOSE", lambda m: m(m.x(2, 3, 5, 4), [0, 3, 1, 2]))
case(
    "TRANSPOSE",
    lambda m: [m(m.x(2, 3, 1, 2, 3, 8), order) for order in ([4, 1, 2, 0, 3, 5], [2, 0, 1, 3, 4, 5])],
    BRIEF,
)
case("DEPTH_TO_SPACE", lambda m: m(m.x(2, 3, 2, 12), block_size=2))
case("SPACE_TO_DEPTH", lambda m: m(m.x(2, 3, 6, 4), block_size=3))
case("TILE", lambda m: m(m.x(2, 1, 3), [2, 3, 2]))
case("BROADCAST_TO", lambda m: m(m.x(3, 1, 4), [2, 3, 2, 4], version=2))
case("CONCATENATION", lambda m: m(x := m.x(2, 3, 4), m.like(x, 2, 3, 1), axis=-1))
case("CONCATENATION", lambda m: m(x := m.x(2, 3, 8), m.weights(2, 2, 8, grid=x.quantization), x, axis=1), BRIEF)
case("CONCATENATION", lambda m: m.rescaled(m.x(9, 20), m.x(9, 4), m.weights(9, 3), axis=1), "uint8")
case("PACK", lambda m: m(x := m.x(3, 4), m.like(x, 3, 4), axis=1, values_count=2))
case("PACK", lambda m: m(x := m.x(), x, m.like(x), axis=-1, values_count=3), BRIEF)
case("UNPACK", lambda m: m(m.x(3, 2, 4), axis=-2, num=2, outputs=2))
case("SPLIT", lambda m: m(-1, m.x(3, 8), num_splits=2, outputs=2))
case("SPLIT_V", lambda m: m(m.x(5, 4), [2, -1], 0, num_splits=2, outputs=2))
case("SLICE", lambda m: m(m.x(3, 4, 9), [1, 0, 2], [2, -1, 4]))
case("SLICE", lambda m: m(m.x(3, 4, 9), m.given([1, 0, 5]), [2, 4, 4], shape=(2, 4, 4)), BRIEF)
case("STRIDED_SLICE", lambda m: m(m.x(4, 5, 9), [3, -4, 0], [0, 99, 9], [-2, 2, 1], end_mask=1))
case(
    "STRIDED_SLICE",
    lambda m: [
        m(
            m.x(2, 3, 4, 2, 5),
            [1, 0, 0, -2],
            [0, 0, 0, 0],
            [1, 1, 1, -1],
            shrink_axis_mask=1,
            new_axis_mask=2,
            ellipsis_mask=4,
        ),
        m(m.x(4, 6), [3], [2], [1], begin_mask=1),
        m(m.x(4, 6), [1, 2], [2, 3], [1, 1], offset=True),
    ],
    "float32",
)
case("REVERSE_V2", lambda m: m(m.x(2, 3, 8), [1, 2]))
case("PAD", lambda m: m(m.x(2, 3, 4), [[0, 1], [2, 0], [0, 4]]))
case("PADV2", lambda m: m(x := m.x(3, 5), [[1, 0], [2, 1]], m.like(x)))
case("MIRROR_PAD", lambda m: m(m.x(1, 3, 4, 4), [[0, 0], [2, 1], [3, 3], [0, 0]], mode=0))
case("MIRROR_PAD", lambda m: m(m.x(2, 5), [[2, 2], [5, 2]], mode=1), BRIEF)
case("DILATE", lambda m: m(x := m.x(3, 4), [2, 3], m.like(x)))
case(
    "STABLEHLO_PAD",
    lambda m: m(x := m.x(3, 4), m.like(x), edge_padding_low=[1, -1], edge_padding_high=[2, 1], interior_padding=[0, 2]),
)
case("SPACE_TO_BATCH_ND", lambda m: m(m.x(2, 3, 5, 4), [2, 3], [[1, 0], [0, 1]]))
case("SPACE_TO_BATCH_ND", lambda m: m(m.x(2, 7, 3), [4], [[2, 3]]), BRIEF)
case("BATCH_TO_SPACE_ND", lambda m: m(m.x(12, 2, 2, 4), [2, 3], [[1, 0], [1, 2]]))
case("BATCH_TO_SPACE_ND", lambda m: m(m.x(8, 3, 3), [4], [[2, 3]]), BRIEF)
case("FILL", lambda m: m([3, 5], m.x(), shape=(3, 5)))
case("ZEROS_LIKE", lambda m: m(m.x(3, 5)))
case("MATRIX_DIAG", lambda m: m(m.x(2, 4)))
case("MATRIX_SET_DIAG", lambda m: m(x := m.x(2, 5, 4), m.like(x, 2, 4)))

# Indices

case("GATHER", lambda m: m(m.x(2, 5, 4), m.given([[4, 0], [1, 1]]), axis=1))
case("GATHER", lambda m: m(m.x(2, 3, 7), m.given(np.array([[6, 0, 2, 1], [1, 5, 3, 3]])), axis=-1, batch_dims=1), BRIEF)
case("GATHER", lambda m: m(m.x(4, 6), 2, axis=0), BRIEF)
case("GATHER_ND", lambda m: m(m.x(3, 5, 4), m.given([[[2, 4], [0, 1]]])))
case("GATHER_ND", lambda m: m(m.x(3, 5), m.given(np.array([[2, 4], [0, 1], [1, 0], [2, 2]]))), BRIEF)
case(
    "EMBEDDING_LOOKUP",
    lambda m: m(m.given([3, 0, 3]), w := m.weights(5, 8), dtype=m.dtype, quantization=w.quantization),
)
case(
    "EMBEDDING_LOOKUP",
    lambda m: m(m.given([3, 0]), m.weights(5, 8, dtype="int8", grid=(0.1, 0)), dtype="float32"),
    "float32",
)
case(
    "ONE_HOT", lambda m: m(m.given([[0, 4, -1], [2, 9, 1]]), 5, m.x(plain=True), m.x(plain=True), axis=1, dtype=m.dtype)
)
case("SCATTER_ND", lambda m: m(m.given([[1, 2], [0, 0], [1, 2]]), m.x(3, 4, plain=True), [2, 3, 4], dtype=m.dtype))
case(
    "SPARSE_TO_DENSE",
    lambda m: m(m.given([[0, 1], [2, 3], [0, 1]]), [3, 4], m.x(3, plain=True), m.x(plain=True), dtype=m.dtype),
)
case("SEGMENT_SUM", lambda m: m(m.x(5, 4), [0, 0, 1, 2, 3], shape=(4, 4)))
case(
    [name for name in REGISTRY if name.startswith("UNSORTED")],
    lambda m: m(m.x(2, 6, 4, special=0), m.given([[2, 0, -1, 2, 4, 0], [0, 1, 1, 4, -3, -1]]), 5, shape=(5, 4)),
)
case("DYNAMIC_UPDATE_SLICE", lambda m: m(x := m.x(4, 5, 8), m.like(x, 2, 3, 8), m.given([1, 7, -2])))
case("REVERSE_SEQUENCE", lambda m: m(m.x(3, 5, 4), m.given([5, 0, 3]), seq_dim=1, batch_dim=0))

# Images


def resized(shape, size, **options):
    return lambda m: m(m.x(*shape, special=0.02), size, **options)


RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
case(RESIZES, resized((2, 5, 7, 4), [11, 14], half_pixel_centers=True))
case(RESIZES, resized((1, 9, 4, 3), [4, 13], align_corners=True), "float32 int8 uint8")
case(RESIZES, resized((1, 26, 6, 1), [22, 74]), "float32 int8 uint8")
case("RESIZE_BILINEAR", resized((2, 3, 4, 5), [12, 8], half_pixel_centers=True), "uint8")
case(RESIZES, resized((2, 1, 1, 8), [3, 4]), "float32 uint8")
case(RESIZES, resized((1, 5, 6, 8), [5, 6]), BRIEF)


def pooled(shape, window, strides, padding, activation=0):
    options = dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), (*window, *strides), strict=True))
    return lambda m: m(m.x(*shape, special=0.03), padding=padding, fused_activation_function=activation, **options)


POOLS = "MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D"
case(POOLS, pooled((2, 7, 6, 4), (3, 3), (2, 1), SAME))
case(POOLS, pooled((1, 9, 11, 5), (4, 5), (3, 2), VALID, RELU_N1_TO_1), BRIEF)
case(POOLS, pooled((2, 5, 4, 20), (5, 4), (1, 1), VALID), BRIEF)
case(POOLS, pooled((2, 7, 12, 6), (5, 11), (1, 2), SAME), "float32 int8 uint8 int16")
case(POOLS, pooled((1, 3, 6, 1), (99, 4), (1, 2), SAME), BRIEF)


def mediapipe_pair(m):
    def options(padding):
        return struct.pack("<10i", padding, 3, 2, 3, 2, *[0] * 5)

    image = m.given(m.data((2, 5, 7, 4), special=0).round())
    pair = m.op("MaxPoolingWithArgmax2D", [image], (2, 3, 3, 4), outputs=2, custom_options=options(1))
    return [*pair, m.op("MaxUnpooling2D", pair, (2, 6, 9, 4), custom_options=options(2))]


case("MaxPoolingWithArgmax2D MaxUnpooling2D", mediapipe_pair)

# Folding axes

EXTREMES = "REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL"
case(
    "MEAN SUM",
    lambda m: m.rescaled(m.x(2, 5, 7, 12, special=0.01), [1, 2], keep_dims=True, reach=4 + 60 * (m.name == "SUM")),
)
case("MEAN SUM", lambda m: m.rescaled(m.x(2, 3, 2, 3, 2, 8, special=0), [0, -1, 2, 2]), BRIEF)
case("MEAN", lambda m: [m.rescaled(m.x(*shape, special=0), [1], reach=1) for shape in ((1, 9001, 4), (2, 8200))], BRIEF)
case(EXTREMES, lambda m: m(m.x(9, 3, 4, special=0.7), [1]))
case(EXTREMES, lambda m: m(m.x(5, 12), [1]), "float32 int8 bool")
case(EXTREMES, lambda m: [m(m.given(np.float32(x)), [0]) for x in ([np.nan, 1], [1, np.nan], [-np.inf] * 2)], "float32")
case("REDUCE_PROD", lambda m: m.rescaled(m.x(6, 3, 4), [1], reach=200))
case("REDUCE_PROD", lambda m: m(m.x(3, 12, special=0), [1]), "float32")
case("ARG_MAX ARG_MIN", lambda m: m(m.x(6, 21, special=0.5), -1, dtype="int32", output_type=2))
case("ARG_MAX ARG_MIN", lambda m: m(m.x(2, 300, 8), 1, dtype="int64", output_type=4), BRIEF)
case("CUMSUM", lambda m: m(m.x(2, 7, 4, special=0.03), 1))
case("CUMSUM", lambda m: m(m.x(2, 1100), -1, exclusive=True, reverse=True), "int32")


def top_three(m):
    x = m.x(3, 20, special=0.5)
    values, positions = m(x, 3, shape=(3, 3), outputs=2)
    positions.dtype, positions.quantization = np.dtype(np.int32), None
    return [values, positions]


case("TOPK_V2", top_three)
case("SOFTMAX", lambda m: m(m.x(9, 37, special=0.01), beta=0.7, quantization=unit_grid(m.dtype)))
case(
    "SOFTMAX",
    lambda m: [m(m.x(*s, special=0), beta=1.0, quantization=unit_grid(m.dtype)) for s in ((3, 5, 2), (2, 400))],
    BRIEF,
)
case(
    "SOFTMAX",
    lambda m: m(m.x(9, 16, grid=m.grid(60)), beta=1.0, dtype="int16", quantization=(2**-16, -(2**15))),
    "int8",
)
case("LOG_SOFTMAX", lambda m: m(m.x(30, 12, special=0.01), quantization=m.grid() and (1 / 16, np.iinfo(m.dtype).max)))
case("L2_NORMALIZATION", lambda m: [m(m.x(30, n, special=0.01), quantization=unit_grid(m.dtype, -1)) for n in (1, 20)])
case("LOCAL_RESPONSE_NORMALIZATION", lambda m: m(m.x(1, 2, 3, 20, special=0), radius=2, bias=1.0, alpha=0.1, beta=0.75))

# Convolutions and matrix products


def layer(image, kernel, axis=0, *, at_run_time=False, per_channel=True, bias_type=None, **options):
    def build(m):
        channels, is_real = kernel[axis], m.dtype.kind == "f"
        x = m.x(*image, special=0)
        scales = m.generator.uniform(0.004, 0.01, channels if per_channel and m.dtype != np.uint8 else 1)
        grid = None if is_real else (scales, 120 * (m.dtype == np.uint8), axis)
        weights = m.data(kernel, "int8" if m.dtype == np.int16 else m.dtype, 0)
        bias = m.data(
            (channels,), m.dtype if is_real else bias_type or ("int64" if m.dtype == np.int16 else "int32"), 0
        )
        make = m.given if at_run_time else lambda values, grid: m.constant(values, quantization=grid)
        weights, bias = make(weights, grid), make(bias, grid and (scales * x.quantization.scale, 0, 0))
        extra = {"quantized_bias_type": 2} if bias_type else {}
        if m.name == "TRANSPOSE_CONV":
            shape = [image[0], image[1] * options["stride_h"], image[2] * options["stride_w"], channels]
            return m.rescaled(shape, weights, x, bias, dtype=m.dtype, reach=40, **options, **extra)
        return m.rescaled(x, weights, bias, reach=40, **options, **extra)

    return build


IMAGE = (2, 7, 6, 8)
LAYERS = {
    "CONV_2D": ((IMAGE, (10, 3, 2, 8)), {"stride_h": 2, "dilation_w_factor": 2, "fused_activation_function": RELU}),
    "DEPTHWISE_CONV_2D": ((IMAGE, (1, 3, 3, 16), 3), {"stride_w": 2, "padding": VALID, "depth_multiplier": 2}),
    "TRANSPOSE_CONV": ((IMAGE, (5, 3, 4, 8)), {"stride_h": 2, "stride_w": 3}),
    "FULLY_CONNECTED": (((3, 2, 19), (13, 19)), {"keep_num_dims": True}),
}
for name, (shapes, options) in LAYERS.items():
    case(name, layer(*shapes, **options))
    case(name, layer(*shapes, at_run_time=True, per_channel=False, **options), "float32 int8 uint8")
    case(name, layer(*shapes, bias_type="int32", **options), "int16" * (name != "DEPTHWISE_CONV_2D"))
case("FULLY_CONNECTED", layer((1, 40), (7, 40), per_channel=False), "int8 int16")
case("CONV_2D", layer((1, 5, 5, 12), (6, 3, 3, 4)), BRIEF)
case("CONV_2D", layer((2, 5, 6, 5), (10, 3, 2, 1)))


def product(left, right, constant=False, **options):
    def build(m):
        second = m.weights(*right) if constant else m.x(*right, special=0)
        return m.rescaled(m.x(*left, special=0), second, reach=200, **options)

    return build


case("BATCH_MATMUL", product((2, 1, 5, 9), (3, 9, 7)))
case("BATCH_MATMUL", product((2, 9, 5), (2, 7, 9), adj_x=True, adj_y=True), BRIEF)
case("BATCH_MATMUL", product((3, 5, 16), (16, 8), constant=True), BRIEF)
case("BATCH_MATMUL", lambda m: m(m.given(np.float32([[np.inf, 1], [2, -np.inf]])), m.x(2, 3, special=0)), "float32")
VOLUME = {"stride_d": 2, "stride_w": 2, "dilation_d_factor": 2}
case("CONV_3D", lambda m: m(m.x(2, 5, 4, 6, 3, special=0), m.weights(3, 2, 3, 3, 5), m.weights(5), **VOLUME))
case(
    "CONV_3D_TRANSPOSE",
    lambda m: m([2, 6, 4, 6, 5], m.weights(3, 2, 3, 5, 4), m.x(2, 3, 4, 3, 4, special=0), m.weights(5), **VOLUME),
)

# Over so many int16 values, a multiplier that is wrong in its last bits shows.

case("ADD MUL", lambda m: m.rescaled(m.x(300, 1), m.x(300), reach=30), "int16")
case("DIV", lambda m: m.rescaled(m.x(300, 1), m.nonzero(300, grid=m.grid())), "int16")
case("PRELU", lambda m: m.rescaled(m.x(300, 300), m.x(300, dtype="int8"), reach=20), "int16")
case("SOFTMAX", lambda m: m(m.x(40000, 5, grid=m.grid(2)), beta=0.9, quantization=unit_grid(m.dtype)), "int16")


# Windows over any axes


def window(shape, *arguments, **options):
    case("STABLEHLO_REDUCE_WINDOW", lambda m: m.window(m.x(*shape), *arguments, **options))


window((1, 4, 5, 6, 19), "MAXIMUM", -np.inf, (1, 3, 3, 3, 1), padding=(0, 0, 1, 1, 1, 1, 1, 1, 0, 0))
window((2, 3, 9, 21), "STABLEHLO_MINIMUM", 1, (1, 1, 2, 3), window_strides=(1, 1, 3, 2), window_dilations=(1, 1, 2, 3))
window((3, 40), "ADD", 0.5, (2, 5), padding=(2, 0, -3, 4))
window((17,), "MUL", 1, (17,), padding=(16, 0))
