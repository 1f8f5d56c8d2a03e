"""Depthwise convolution."""

from __future__ import annotations

from collections.abc import Iterator

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, every, inside, minimum, ravel, unravel
from cldelegate.codegen.scope import C_TYPES, Scope, register_type
from cldelegate.codegen.target import X86, Target
from cldelegate.graph import Tensor
from cldelegate.workloads.addressing import Window, filled, padded_address
from cldelegate.workloads.sweep import Effort, Sweep, ceil_div

LONGEST_RUN = 8
WIDEST_UNROLLED = 12
MOST_TAPS_UNROLLED = 25


class Depthwise(Sweep):
    """Weights are [height, width, output channels], in the type of the products."""

    kind = "depthwise"
    template = "depthwise.cl"

    def __init__(
        self, input: Tensor, weights: Tensor, bias: Tensor | None, output: Tensor, window: Window, padding_value: int
    ) -> None:
        super().__init__(tuple(x for x in (input, weights, bias) if x is not None), output)
        self.input, self.weights, self.bias, self.window = input, weights, bias, window
        self.padding_value = padding_value
        self.rows, self.columns = window.rows, window.columns
        self.operations = 2 * output.size * window.taps
        self.inputs_per_output = window.kernel[0] * window.strides[1]
        self.sum_type = register_type(output)
        self.unrolled_taps = window.kernel[1] if window.kernel[1] <= WIDEST_UNROLLED else 1
        self.unrolled_rows = window.kernel[0] if window.taps <= MOST_TAPS_UNROLLED else 1
        # Pixels of a run lie this far apart, so that dilated windows overlap too.
        self.gap = window.dilations[1] if window.strides[1] == 1 else 1

    @property
    def signature(self) -> str:
        window = self.window
        shape = "x".join(map(str, self.output.shape))
        return f"depthwise {self.input.dtype} {shape} by {window.kernel} {window.strides} {window.dilations}"

    @property
    def stored_itemsize(self) -> int:
        return self.input.dtype.itemsize

    def variants(self, target: Target) -> Iterator[tuple[int, int]]:
        longest = max(1, min(LONGEST_RUN if target.is_cpu else 4, self.window.output_size[1] // self.gap))
        return ((run, 1) for run in range(1, longest + 1))

    def _runs_in_line(self, run: int) -> int:
        return (
            self.window.output_size[1] if run == 1 else ceil_div(self.window.output_size[1], run * self.gap) * self.gap
        )

    def runs(self, run: int) -> int:
        return self.window.images * self.window.output_size[0] * self._runs_in_line(run)

    def has_adjacent_runs(self, run: int) -> bool:
        return run == 1 or (self.gap == 1 and self.window.output_size[1] % run == 0)

    def stretch(self, run: int) -> tuple[int, int]:
        return (run, 1) if self.has_adjacent_runs(run) else (self.window.output_size[1], self._runs_in_line(run))

    def effort(self, run: int, spread: int, width: int) -> Effort:
        height, length = self.window.kernel
        inputs = height * min(run * length, (run - 1) * self.window.strides[1] + length)
        unpacking = width * (self.input.dtype.itemsize < 4)
        loads = inputs * self.input.dtype.itemsize / 4 + self.window.taps
        return Effort(30 + inputs * (5 + unpacking) + self.window.taps * (1 + run * width), loads, ceil_div(inputs, 20))

    def pixels(self, run_index: Index, run: int) -> tuple[Index, Index, list[Index]]:
        """The image, the line and the columns of a run. The last runs of a line overlap those before them."""
        height, width = self.window.output_size
        image, y, x = unravel(run_index, (self.window.images, height, self._runs_in_line(run)))
        if run > 1:
            x = minimum(x // self.gap * self.gap * run, width - self.gap * run) + x % self.gap
        return image, y, [x + i * self.gap for i in range(run)]

    def product(self, scope: Scope, total: Value, pixel: list[Index], tap: list[Index], column: Index) -> Value:
        """`total`, plus one term of the output at [image, y, x] and `column`."""
        y, x = (self.window.input_position(axis, pixel[axis + 1], tap[axis]) for axis in range(2))
        value = self._load(scope, [pixel[0], y, x, column // (self.columns // self.input.shape[3])])
        expression = "fma({1}, {2}, {0})" if total.type == "float" else f"{{0}} + convert_{total.type}$({{1}} * {{2}})"
        if total.type == "int" and scope.target.dialect.startswith(X86):  # both factors fit in 16 bits
            expression = "multiply_int16_to_int$({0}, as_uint$({1}), as_uint$({2}) & 0xFFFFu)"
        return scope.compute(total.type, expression, total, value, scope.load_at(self.weights, [*tap, column]))

    def _load(self, scope: Scope, at: list[Index]) -> Value:
        (image, y, x, channel), source, window = at, self.input, self.window
        stored, type = C_TYPES[source.dtype.name]
        if not scope.target.is_cpu or channel.vector_start is None:
            fill = literal(0, type) if type == "float" else scope.number(self.padding_value, type, "padding")
            return scope.load_padded(source, at, fill, (1, 2))
        reach = LONGEST_RUN * self.gap * window.strides[1] + self.unrolled_taps * window.dilations[1]
        padding = filled(reach * source.shape[3], self.padding_value, source.dtype)
        index = ravel([image, y, x, channel.at_lane(0)], source.shape)
        exists = every(inside(y, source.shape[1]), inside(x, source.shape[2]))
        offset = (x.constant + window.before[1]) % reach * source.shape[3]  # from the first input of the run
        words = padded_address(scope, source, index, exists, padding, offset).read(
            stored, channel.width, source.dtype.itemsize
        )
        return scope.convert(scope.bind(words, stored, channel.width), type)

    def start(self, scope: Scope, column: Index) -> Value:
        total = literal(0, self.sum_type) if self.bias is None else scope.load(self.bias, column)
        return total.widened(column.width)
