"""Random graphs with branches, shared tensors, several outputs and CPU operators. A seed decides everything."""

import math
import random

import numpy as np
from builder import SAME, VALID
from layers import FORMATS, Layers

MOST_ELEMENTS = 30_000
CHANNELS = [1, 2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 16, 17, 24, 32, 33, 48, 70]
UNARY = ["RELU", "RELU6", "ABS", "LEAKY_RELU", "TANH", "LOGISTIC", "HARD_SWISH"]
BINARY = ["ADD", "ADD", "ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "PRELU"]
# Float operators whose last bits are not promised. What follows them must not jump, as a comparison would.
INEXACT = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "AVERAGE_POOL_2D"}
INEXACT |= {"MEAN", "SUM", "SOFTMAX", "TANH", "LOGISTIC", "HARD_SWISH", "RESIZE_BILINEAR"}


class RandomGraph(Layers):
    """Each `grow_` method adds a few operators after `x`, and returns their result or results."""

    def __init__(self, seed, steps):
        super().__init__(seed)
        self.chance = chance = random.Random(seed)
        self.pick, self.between = chance.choice, chance.randint
        format = self.pick(["float32", "float32", "int8", *FORMATS])
        shape = (self.pick([1, 1, 1, 2, 3]), self.between(1, 13), self.between(1, 13), self.pick(CHANNELS))
        self.pool = [self.image(shape, format)]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        moves += [self.grow_convolution, self.grow_binary] * 4 + [self.grow_depthwise, self.grow_join]
        for _ in range(steps):
            while not self._attempt(
                self.pick(moves), self.pool[-1] if chance.random() < 0.65 else self.pick(self.pool)
            ):
                pass
        read = {tensor for node in self.nodes for tensor in node.operands}
        self.outputs = [x for x in self.pool if x not in self.inputs and (x not in read or chance.random() < 0.12)]
        self.inexact = set()
        for node in self.nodes:
            if node.output.dtype.kind == "f" and (node.op in INEXACT or self.inexact.intersection(node.operands)):
                self.inexact.update(node.outputs)

    def _attempt(self, move, x):
        """A move that LiteRT refuses for this tensor is taken back."""
        nodes, inputs = len(self.nodes), len(self.inputs)
        try:
            results = move(x)
        except RuntimeError:
            results = None
        made = [tensor for node in self.nodes[nodes:] for tensor in node.outputs]
        if results is None or not all(0 < tensor.size <= MOST_ELEMENTS and tensor.shape for tensor in made):
            del self.nodes[nodes:], self.inputs[inputs:]
            return False
        self.pool += results if isinstance(results, list) else [results]
        return True

    def _is_exact(self, x):
        makers = (node for node in self.nodes if x in node.outputs and x.dtype.kind == "f")
        return all(node.op not in INEXACT and all(map(self._is_exact, node.operands)) for node in makers)

    def _as_image(self, x):
        if len(x.shape) == 4:
            return x
        return self.reshape(x, (1, *self._factors(x.size // x.shape[-1], 2), x.shape[-1]))

    def _factors(self, size, count):
        if count == 1:
            return [size]
        first = self.pick([n for n in range(1, size + 1) if size % n == 0])
        return [*self._factors(size // first, count - 1), first]

    def _pair(self, *options):
        return self.pick(options), self.pick(options)

    def _window(self, dilated=True):
        options = dict(zip(("stride_h", "stride_w"), self._pair(1, 1, 1, 2, 3), strict=True))
        if dilated:
            options |= zip(("dilation_h_factor", "dilation_w_factor"), self._pair(1, 1, 1, 2, 3), strict=True)
        return options | {"padding": self.pick([SAME, SAME, VALID])} | self._activation()

    def _activation(self):
        return {"fused_activation_function": self.pick([0, 0, 0, 1, 2, 3])}

    def _axis(self, x):
        return self.between(0, len(x.shape) - 1)

    def _partner(self, x):
        """A tensor that broadcasts with `x`: one of the graph's, a constant, or another input."""
        known = [y for y in self.pool if y.dtype == x.dtype and len(y.shape) <= len(x.shape)]
        known = [
            y for y in known if all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
        ]
        if self.chance.random() < 0.7:
            return self.pick([y for y in known if y is not x] * 4 + [x])
        shape = [self.pick([1, n, n]) for n in x.shape[self._axis(x) :]]
        return self.pick([self.random, self.input])(shape, x.dtype, self.grid(x.dtype))

    def grow_convolution(self, x):
        x, channels = self._as_image(x), self.pick([*CHANNELS, *[x.shape[-1]] * 8])
        if self.chance.random() < 0.5:
            return self.convolution(x, channels, **self._activation())
        groups = self.pick([1, 1, 1, math.gcd(x.shape[3], channels)])
        return self.convolution(x, channels, self._pair(1, 2, 3, 3, 5), groups, **self._window())

    def grow_depthwise(self, x):
        options = self.pick([self._window(), self._activation()])
        return self.depthwise(self._as_image(x), self._pair(1, 2, 3, 3, 5), self.pick([1, 1, 1, 2, 3]), **options)

    def grow_branches(self, x):
        x = self._as_image(x)
        return [self.pick([self.grow_convolution, self.grow_depthwise, self.grow_dense])(x) for _ in range(2)]

    def grow_transposed_convolution(self, x):
        strides = self._pair(1, 2, 2, 3)
        shape = self.pick(CHANNELS), self._pair(1, 2, 3, 4), strides, self.pick([SAME, VALID])
        return self.transposed_convolution(self._as_image(x), *shape, [self.between(0, n - 1) for n in strides])

    def grow_atrous_convolution(self, x):
        x, block = self._as_image(x), self._pair(2, 3)
        spare = [[0, -extent % n] for extent, n in zip(x.shape[1:3], block, strict=True)]
        x = self.op(
            "SPACE_TO_BATCH_ND", [x, list(block), [[n, n + more] for n, (_, more) in zip(block, spare, strict=True)]]
        )
        y = (
            self.depthwise(x, padding=VALID)
            if self.chance.random() < 0.5
            else self.convolution(x, 6, (3, 3), padding=VALID)
        )
        return [*self.pick([[], [], [x], [y]]), self.op("BATCH_TO_SPACE_ND", [y, list(block), spare])]

    def grow_dense(self, x):
        return self.dense(x, self.pick(CHANNELS), keep_num_dims=self.pick([False, True]), **self._activation())

    def grow_matrix_product(self, x):
        if x.dtype != np.uint8:
            return self.rescaling("BATCH_MATMUL", [x, x], x, **{self.pick(["adj_x", "adj_y"]): True})

    def grow_pool(self, x):
        height, width = self._pair(1, 2, 3, 3, 5)
        name = self.pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
        return self.op(name, [self._as_image(x)], filter_height=height, filter_width=width, **self._window(False))

    def grow_reduction(self, x):
        name, axes = self.pick(["MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]), {self._axis(x), self._axis(x)}
        inputs, keep = [x, sorted(axes)], self.pick([True, True, False])
        return (
            self.rescaling(name, inputs, x, keep_dims=keep) if name == "MEAN" else self.op(name, inputs, keep_dims=keep)
        )

    def grow_softmax(self, x):
        if x.dtype.itemsize == 1 and x.shape[-1] > 500:  # LiteRT's reference kernel aborts on a sum of 512 or more
            return None
        grid = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}.get(x.dtype.name)
        return self.op("SOFTMAX", [x], quantization=grid, beta=1.0)

    def grow_unary(self, x):
        name = self.pick(UNARY)
        if (name == "HARD_SWISH" and x.dtype == np.int16) or (name == "ABS" and x.dtype == np.uint8):
            return None
        if name in ("TANH", "LOGISTIC") and x.dtype.kind != "f":
            return None
        return self.rescaling(name, [x], x, **{"alpha": 0.2} if name == "LEAKY_RELU" else {})

    def grow_curve(self, x):
        """A function of `x` alone, as swish is."""
        if (y := self.grow_unary(x)) is not None:
            scaled = self.rescaling("MUL", [y, self.random((1,), x.dtype, self.grid(x.dtype))], x)
            gate = self.pick([y, scaled])
            product = self.rescaling(self.pick(["MUL", "MUL", "SUB"]), [x, gate], x, **self._activation())
            return [*self.pick([[], [y]]), scaled, product]

    def grow_binary(self, x):
        name, operands = self.pick(BINARY), self.chance.sample([x, self._partner(x)], 2)
        if name == "PRELU" and x.dtype == np.int16:
            return None
        if name in ("MAXIMUM", "MINIMUM"):
            return self.op(name, [self._in_scale_of(x, each) for each in operands], quantization=x.quantization)
        return self.rescaling(name, operands, x, **{} if name == "PRELU" else self._activation())

    def _in_scale_of(self, x, y):
        if y.quantization is None or y.quantization.same_as(x.quantization):
            return y
        return self.op("QUANTIZE", [y], quantization=x.quantization)

    def grow_selection(self, x):
        y = self._partner(x)
        if self._is_exact(x) and self._is_exact(y) and x.dtype != np.int16:
            condition = self.op(self.pick(["LESS", "GREATER_EQUAL", "NOT_EQUAL"]), [x, y], dtype=bool)
            return self.op("SELECT_V2", [condition, x, self._in_scale_of(x, y)], None, x.dtype, x.quantization)

    def grow_conversion(self, x):
        if x.dtype.kind != "f":
            return self.op("DEQUANTIZE", [x], dtype=np.float32)
        makers = {output: node for node in self.nodes for output in node.outputs}
        if x in makers and makers[x].op == "DEQUANTIZE":  # C leaves the rounding of NaN undefined, so none may come
            dtype = self.pick(FORMATS[1:])
            return self.op("QUANTIZE", [x], dtype=dtype, quantization=self.grid(dtype))

    def grow_detour(self, x):
        """Through floats, as converters write an operator that has no quantized form."""
        if x.dtype.kind != "f":
            real = self.grow_unary(self.op("DEQUANTIZE", [x], dtype=np.float32))
            return self.op("QUANTIZE", [real], dtype=x.dtype, quantization=self.grid(x.dtype))

    def grow_cpu_operator(self, x):
        return self.on_cpu(x)

    def grow_reshape(self, x):
        if self.chance.random() < 0.5:
            return self.reshape(x, [*self._factors(x.size // x.shape[-1], self.between(1, 4)), x.shape[-1]])
        return self.reshape(x, self._factors(x.size, self.between(1, 5)))

    def grow_transpose(self, x):
        return self.op("TRANSPOSE", [x, self.chance.sample(range(len(x.shape)), len(x.shape))])

    def grow_pad(self, x):
        borders = [list(self._pair(0, 0, 1, 2)) for _ in x.shape]
        if len(x.shape) == 4 and self.chance.random() < 0.6:
            borders[0] = borders[3] = [0, 0]
        if self.chance.random() < 0.3:
            borders = [[min(n, extent - 1) for n in pair] for pair, extent in zip(borders, x.shape, strict=True)]
            return self.op("MIRROR_PAD", [x, borders], mode=self.pick([0, 1]))
        return self.op("PAD", [x, borders])

    def grow_slice(self, x):
        bounds = [
            self.pick([(0, n, 1), (0, n, 1), (self.between(0, n - 1), n, 2), (n - 1, -n - 1, -1), (0, (n + 1) // 2, 1)])
            for n in x.shape
        ]
        return self.op("STRIDED_SLICE", [x, *map(list, zip(*bounds, strict=True))])

    def grow_split(self, x):
        axis = self._axis(x)
        if x.shape[axis] > 1:
            first = self.between(1, x.shape[axis] - 1)
            return self.op("SPLIT_V", [x, [first, x.shape[axis] - first], axis], outputs=2, num_splits=2)

    def grow_join(self, x):
        axis = self.pick([self._axis(x), len(x.shape) - 1])

        def rest(y):
            return y.dtype, len(y.shape), y.shape[:axis], y.shape[axis + 1 :]

        others = self.chance.choices([y for y in self.pool if rest(y) == rest(x)], k=self.between(1, 2))
        parts = self.chance.sample([x, *(self._in_scale_of(x, y) for y in others)], len(others) + 1)
        return self.op("CONCATENATION", parts, axis=axis)

    def grow_gather(self, x):
        axis = self._axis(x)
        return self.op("GATHER", [x, self.chance.choices(range(x.shape[axis]), k=self.between(1, 9))], axis=axis)

    def grow_resize(self, x):
        name = self.pick(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
        options = self.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
        return self.op(name, [self._as_image(x), [self.between(1, 14), self.between(1, 14)]], **options)

    def grow_blocks(self, x):
        if x.dtype != np.int16:
            return self.op(self.pick(["DEPTH_TO_SPACE", "SPACE_TO_DEPTH"]), [self._as_image(x)], block_size=2)
