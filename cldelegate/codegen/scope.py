"""The one load and the one store. Kernels and formulas name tensors, and never where or how they are kept."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cldelegate.codegen.body import Body, Value
from cldelegate.codegen.index import Index, confined, every, inside, ravel, variable
from cldelegate.codegen.operations import Formula, Scatter
from cldelegate.codegen.target import Target
from cldelegate.codegen.templates import vector_suffix
from cldelegate.graph import Tensor
from cldelegate.plan import HALF_OVERFLOW

# For each dtype: its C type in memory, and in registers.
C_TYPES = {
    "float32": ("float", "float"),
    "float16": ("ushort", "float"),
    "bool": ("uchar", "int"),
    "int8": ("char", "int"),
    "uint8": ("uchar", "int"),
    "int16": ("short", "int"),
    "uint16": ("ushort", "int"),
    "int32": ("int", "int"),
    "uint32": ("uint", "uint"),
    "int64": ("long", "long"),
}
ALIGNMENT = 128  # bytes, of every tensor in device memory
SHORT_EPILOGUE = 5


def register_type(tensor: Tensor) -> str:
    return C_TYPES[tensor.dtype.name][1]


@dataclass
class Wiring:
    """What fusion has decided about tensors."""

    aliases: dict[Tensor, Tensor] = field(default_factory=dict)
    inlined: dict[Tensor, Formula] = field(default_factory=dict)
    halves: set[Tensor] = field(default_factory=set)  # float32 tensors that are stored as float16
    fault_flag: Tensor = field(default_factory=lambda: Tensor((1,), np.dtype(np.int32)))
    faults: list[str] = field(default_factory=list)

    def canonical(self, tensor: Tensor) -> Tensor:
        return self.aliases.get(tensor, tensor)

    def stored_dtype(self, tensor: Tensor) -> np.dtype:
        return np.dtype(np.float16) if tensor in self.halves else tensor.dtype

    def stored_bytes(self, tensor: Tensor) -> int:
        return tensor.size * self.stored_dtype(tensor).itemsize


@dataclass(frozen=True)
class LocalRows:
    """The rows of a tensor that one tile has in local memory."""

    offset: int  # bytes
    first_row: Index
    row_length: int
    pitch: int


@dataclass(frozen=True)
class Address:
    space: str
    pointer: str
    alignment: int  # bytes

    def vector(self, type: str, width: int, itemsize: int) -> str | None:
        """An lvalue for `width` elements, if the alignment allows one."""
        if self.alignment % (width * itemsize):
            return None
        return f"*({self.space} {type}{vector_suffix(width)}*)({self.pointer})"

    def read(self, type: str, width: int, itemsize: int) -> str:
        return self.vector(type, width, itemsize) or f"vload{width}(0, ({self.space} {type}*)({self.pointer}))"


class Scope(Body):
    """The body of a task's function, in which `item` is the work-item's number and `scratch` its local memory."""

    def __init__(self, target: Target, wiring: Wiring, spare_registers: int = 0) -> None:
        super().__init__()
        # Spare registers take what a task will need later: constants while it waits for its inputs, then those.
        self._spare_registers = spare_registers
        self.head = [] if spare_registers else None
        self.early_inputs: list[str] = []
        self.target = target
        self.wiring = wiring
        self.item = variable("item", target.group_size)
        self.local: dict[Tensor, LocalRows] = {}
        self.written: Collection[Tensor] = ()
        # Set for each kernel in turn:
        self.epilogue: Sequence[Formula | Scatter] = ()
        self.stored: Iterable[Tensor] = ()

    def load(self, tensor: Tensor, index: Index) -> Value:
        tensor = self.wiring.canonical(tensor)
        if (tensor, index) not in self.known:
            self.known[tensor, index] = self._fetch(tensor, index)
        return self.known[tensor, index]

    def load_at(self, tensor: Tensor, coordinates: Sequence[Index | int]) -> Value:
        # Neighbouring results share loads, and working out an address again is slow.
        if (key := (tensor, tuple(coordinates))) not in self.known:
            self.known[key] = self.load(tensor, ravel(coordinates, tensor.shape))
        return self.known[key]

    def load_padded(self, tensor: Tensor, coordinates: Sequence[Index], fill: Value, axes: Iterable[int]) -> Value:
        """Gives `fill` where a coordinate on one of `axes` lies outside the tensor."""
        padded = frozenset(axes)
        if (key := (tensor, tuple(coordinates), fill, padded)) not in self.known:
            self.known[key] = self._fetch_padded(tensor, coordinates, fill, padded)
        return self.known[key]

    def _fetch_padded(self, tensor: Tensor, coordinates: Sequence[Index], fill: Value, axes: frozenset[int]) -> Value:
        source = self.wiring.canonical(tensor)
        valid = every(*(inside(coordinates[axis], tensor.shape[axis]) for axis in sorted(axes)))
        if valid == 0 or valid == 1:
            return fill if valid == 0 else self.load_at(tensor, coordinates)
        index = ravel(coordinates, tensor.shape)
        if source not in self.wiring.inlined and valid.width == 1 and index.vector_start is not None:
            dtype = self.wiring.stored_dtype(source)
            code = self.address(source, index.at_lane(0)).read(C_TYPES[dtype.name][0], index.width, dtype.itemsize)
            value = Value(self._widened(code, dtype, index.width), fill.type, index.width)
            return self.compute(fill.type, f"{self.text(valid)} ? {{0}} : {{1}}", value, fill)
        safe = [confined(x, tensor.shape[axis]) if axis in axes else x for axis, x in enumerate(coordinates)]
        return self.select(self.value_of(valid), self.load_at(tensor, safe), fill)

    def fault(self, condition: Value, message: str) -> None:
        """Makes the run raise `message` if `condition` is not 0 in some lane. The kernel carries on."""
        self.line(self._fault_line(condition, message))

    def finish(self, output: Tensor, results: Iterable[tuple[Index, Value]]) -> str:
        """Runs the epilogue on elements of a kernel's output, and stores what is needed later.

        All stores come last, so that no load has to wait for one.
        """
        stores: list[str] = []
        for index, value in results:
            self._hold(output, index, value, stores)
            for operation in self.epilogue:
                if isinstance(operation, Formula):
                    self._hold(operation.output, index, operation.value(self, index), stores)
                else:
                    moved = self.load(operation.inputs[0], index)
                    self._write(operation.output, operation.destination(index), moved, False, stores)
        for store in stores:
            self.line(store)
        return ""

    @property
    def finishes_in_loop(self) -> bool:
        """A copy of a long epilogue for each of a CPU's many sums would only slow the compiler."""
        return self.target.is_cpu and sum(x.cost for x in self.epilogue if isinstance(x, Formula)) > SHORT_EPILOGUE

    def address(self, tensor: Tensor, index: Index, local: bool | None = None) -> Address:
        tensor = self.wiring.canonical(tensor)
        dtype = self.wiring.stored_dtype(tensor)
        type = C_TYPES[dtype.name][0]
        if tensor in self.local if local is None else local:
            rows = self.local[tensor]
            row, column = divmod(index, rows.row_length)
            index = (row - rows.first_row) * rows.pitch + column
            space, base = "local", f"(local {type}*)(scratch + {rows.offset})"
        else:
            # Other groups write a task's inputs while it waits at its gate; `restrict` would let loads pass that.
            is_awaited = self.target.has_gates and tensor.data is None and tensor not in self.written
            space, base = "global", self.parameter(tensor, f"global {type}*{'' if is_awaited else ' restrict'}", tensor)
        return Address(space, f"{base} + ({self.text(index)})", index.alignment * dtype.itemsize or ALIGNMENT)

    def read_words(self, tensor: Tensor, index: Index, type: str, width: int, itemsize: int) -> Value:
        """Adjacent elements as they are stored, loaded as early as registers allow."""
        address, registers = self.address(tensor, index), -(-width * itemsize // 4)
        code, section = address.read(type, width, itemsize), None
        is_new = (code, type, width) not in self.known
        if is_new and index.is_settled and address.space == "global" and registers <= self._spare_registers:
            self._spare_registers -= registers
            section = self.early_inputs if tensor.data is None else self.head
        return self.bind(code, type, width, section)

    def _fetch(self, tensor: Tensor, index: Index) -> Value:
        if tensor in self.wiring.inlined:
            return self.wiring.inlined[tensor].value(self, index)
        if tensor.data is not None and tensor.size == 1:
            return self.number(tensor.data.item(), register_type(tensor), tensor)
        if index.vector_start is None:
            return self.vector([self.load(tensor, index.at_lane(i)) for i in range(index.width)])
        dtype = self.wiring.stored_dtype(tensor)
        stored, type = C_TYPES[dtype.name]
        words = self.read_words(tensor, index.at_lane(0), stored, index.width, dtype.itemsize)
        return words if stored == type else self.bind(self._widened(words.code, dtype, index.width), type, index.width)

    @staticmethod
    def _widened(code: str, dtype: np.dtype, width: int) -> str:
        stored, type = C_TYPES[dtype.name]
        function = "widen_half" if type == "float" else f"convert_{type}"
        return code if stored == type else f"{function}{vector_suffix(width)}({code})"

    def _hold(self, tensor: Tensor, index: Index, value: Value, stores: list[str]) -> None:
        assert value.type == register_type(tensor)
        self.known[tensor, index] = value
        if tensor in self.local:
            self._write(tensor, index, value, True, stores)
        if tensor in self.stored:
            self._write(tensor, index, value, False, stores)

    def _write(self, tensor: Tensor, index: Index, value: Value, local: bool, stores: list[str]) -> None:
        if index.vector_start is None:
            for i in range(index.width):
                self._write(tensor, index.at_lane(i), value.part(i), local, stores)
            return
        dtype = self.wiring.stored_dtype(tensor)
        stored, type = C_TYPES[dtype.name]
        value = value.widened(index.width)
        if dtype == np.float16:
            if tensor in self.wiring.halves:
                stores.append(self._fault_line(self.compute("int", "exceeds_half$({0})", value), HALF_OVERFLOW))
            value = self.compute(stored, "narrow_half$({0})", value)
        elif stored != type:
            value = self.convert(value, stored)
        address = self.address(tensor, index.at_lane(0), local)
        place = address.vector(stored, index.width, dtype.itemsize)
        stores.append(f"{place} = {value};" if place else f"vstore{index.width}({value}, 0, {address.pointer});")

    def _fault_line(self, condition: Value, message: str) -> str:
        if message not in self.wiring.faults:
            self.wiring.faults.append(message)
        flag = self.address(self.wiring.fault_flag, Index(0)).pointer
        test = f"any({condition} != 0)" if condition.width > 1 else f"{condition} != 0"
        number = self.wiring.faults.index(message) + 1
        if message == HALF_OVERFLOW:
            # It may hit every value, too many for atomics in host memory. The repeat finds any fault that this hides.
            return f"if ({test}) *(volatile global int*)({flag}) = {number};"
        return f"if ({test}) atomic_max({flag}, {number});"
