"""One callable subgraph: its input shapes, the executable for them, and access to its tensors."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cldelegate.plan import HALF_OVERFLOW, Workload
from cldelegate.runtime.devices import DEVICE_FAILURES
from cldelegate.runtime.executable import Executable
from cldelegate.session.builder import Builder, describe_failure, fallbacks
from cldelegate.session.model_file import Details
from cldelegate.session.process import live_subgraphs

if TYPE_CHECKING:
    from cldelegate.graph import Shape

RECENT_SHAPES = 8
RECENT_BYTES = 2**29  # of device memory, for the shapes before the last two


class _Lease:
    """The base of a view and of all its slices, so it lives exactly as long as any of them."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__


class Subgraph:
    """`set_tensor`, `invoke` and `get_tensor` run for every frame: they do the usual case inline, and little else."""

    def __init__(self, builder: Builder, index: int, lock: AbstractContextManager[object]) -> None:
        self.lock = lock
        self.index = index
        self.inputs, self.outputs = builder.file.boundaries[index]
        self.has_worker_threads = builder.device is not None or (builder.options.num_threads or 1) > 1
        self._builder = builder
        builder.subgraphs.add(self)
        self._file = builder.file
        self._stored_shapes = {i: tuple(self._file.tensor_details(i, index)["shape"].tolist()) for i in self.inputs}
        self._input_shapes: dict[int, Shape] = dict(self._stored_shapes)
        self._recent: dict[tuple[Shape, ...], Executable] = {}  # the one allocated last comes last
        self._executable: Executable | None = None  # None until allocated, and again after a resize
        self._writable: dict[int, tuple[Shape, np.dtype]] = {}  # what set_tensor takes with no further check
        self._leases: set[weakref.ref[_Lease]] = set()
        self._unfinished = False  # the last invoke failed or was interrupted
        self._has_run = False
        live_subgraphs.add(self)

    def resize(self, index: int, size: ArrayLike, strict: bool = False) -> None:
        requested = np.array(size, np.int32)
        if requested.ndim != 1:
            raise ValueError(f"a shape must be a list of sizes, not {size!r}")
        shape = tuple(requested.tolist())
        with self.lock:
            self._check_no_views()
            if operator.index(index) not in self._input_shapes:
                raise RuntimeError(f"cannot resize tensor {index}: the inputs are tensors {self.inputs}")
            if any(extent < 0 for extent in shape):
                raise RuntimeError(f"cannot resize tensor {index} to {list(shape)}: sizes cannot be negative")
            if strict:
                allowed = self._file.tensor_details(index, self.index)["shape_signature"].tolist()
                if len(allowed) != len(shape) or any(a not in (-1, b) for a, b in zip(allowed, shape, strict=True)):
                    raise RuntimeError(f"a strict resize may change only the -1s of {allowed}, not give {list(shape)}")
            if shape != self._input_shapes[index]:
                self._input_shapes[index] = shape
                self._executable, self._writable = None, {}

    def allocate(self) -> Executable:
        with self.lock:
            self._check_no_views()
            if self._executable is not None:
                return self._executable
            shapes = self._shapes()
            if (executable := self._recent.get(shapes)) is None:
                executable = self._builder.build(self.index, shapes, self._forget_other_shapes)
            elif self.index == 0:
                executable.reset_variables()  # as LiteRT does whenever it allocates anew
            return self._adopt(executable)

    def executable(self) -> Executable:
        """The executable for the present shapes, allocated if need be."""
        with self.lock:
            return self._executable or self.allocate()

    def set_tensor(self, index: int, value: Any) -> None:
        with self.lock:
            if type(value) is not np.ndarray or self._writable.get(index) != (value.shape, value.dtype):
                value = self._checked_value(index, value)
            self._executable.slots[index].write(value)  # type: ignore[union-attr]  # nothing is writable without one

    def invoke(self) -> None:
        with self.lock:
            executable = self._executable
            if self._leases:
                self._check_no_views()
            if executable is None:
                raise RuntimeError("call allocate_tensors() before invoke(), and again after each resize")
            self._unfinished = True
            try:
                executable.run()
            except (*DEVICE_FAILURES, RuntimeError) as error:
                self._repeat(executable, error)
            self._unfinished = False
            self._has_run = True

    def get_tensor(self, index: int) -> np.ndarray:
        with self.lock:
            executable = self._executable
            if executable is not None and not self._unfinished and index in executable.slots and index >= 0:
                return executable.slots[index].read()
            constant = self._constant(index)
            return self._holder(index).read(index) if constant is None else constant

    def view(self, index: int) -> np.ndarray:
        with self.lock:
            constant = self._constant(index)
            if constant is not None:
                constant.flags.writeable = False  # no write would reach the packed weights
                return constant
            lease = _Lease(self._holder(index).view(index))
            self._leases.add(weakref.ref(lease, self._leases.discard))
            return np.asarray(lease)

    def call(self, inputs: Mapping[int, np.ndarray], outputs: Sequence[int]) -> list[np.ndarray]:
        """Resizes, allocates, sets, invokes and reads, with no other thread in between."""
        with self.lock:
            for index, value in inputs.items():
                if value.shape != self._input_shapes.get(index):
                    self.resize(index, value.shape)
            self.allocate()
            for index, value in inputs.items():
                self.set_tensor(index, value)
            self.invoke()
            return [self.get_tensor(index) for index in outputs]

    def reset_variables(self) -> None:
        with self.lock:
            if self._executable is not None:
                self._executable.reset_variables()

    def details(self, index: int) -> Details:
        with self.lock:
            return self._with_present_shape(self._file.tensor_details(index, self.index), {})

    def all_details(self) -> list[Details]:
        with self.lock:
            allocated_shapes = next(reversed(self._recent), None)
            resized = allocated_shapes not in (None, tuple(self._stored_shapes[i] for i in self.inputs))
            shapes = self._builder.tensor_shapes(self.index, allocated_shapes or ()) if resized else {}
            return [self._with_present_shape(details, shapes) for details in self._file.all_tensor_details(self.index)]

    def profile(self, runs: int) -> list[tuple[Workload, float]]:
        with self.lock:
            current = self.executable()
            if not current.plan.sources:
                return []
            separate = self._builder.build_for_profiling(self.index, self._shapes())
            self._copy_inputs(current, separate)
            return [(launch.workloads[0], seconds) for launch, seconds in separate.profile(runs) if launch.workloads]

    def _shapes(self) -> tuple[Shape, ...]:
        return tuple(self._input_shapes[index] for index in self.inputs)

    def _adopt(self, executable: Executable) -> Executable:
        if any(name == "VAR_HANDLE" for name, _ in fallbacks(executable.plan)):
            self._leave_variables_to_litert(fallbacks(executable.plan)[0][1])
        shapes = self._shapes()
        self._recent.pop(shapes, None)
        self._recent[shapes] = executable
        older = {key: sum(each.plan.arenas.values()) for key, each in list(self._recent.items())[:-2]}
        while len(self._recent) > RECENT_SHAPES or sum(older.values()) > RECENT_BYTES:
            oldest = next(iter(older))
            del self._recent[oldest], older[oldest]
        slots = executable.plan.slots
        self._writable = {i: (slots[i].shape, np.dtype(slots[i].dtype)) for i in self.inputs if i in slots}
        self._executable, self._unfinished = executable, False
        return executable

    def _forget_other_shapes(self) -> bool:
        had_any, self._recent = bool(self._recent), {}
        return had_any

    def _leave_variables_to_litert(self, reason: str) -> None:
        """All shapes and signatures must see one set of variables, and their values cannot move to LiteRT."""
        builder = self._builder
        on_device = builder.shared.has_variables and not builder.litert_has_variables
        if on_device and any(each._has_run for each in builder.subgraphs):
            raise RuntimeError(f"the CPU cannot take over the model's variables in mid-use ({reason})")
        for each in builder.subgraphs:
            if any(executable.plan.variables for executable in each._recent.values()):
                each._recent, each._executable, each._writable = {}, None, {}
        builder.litert_has_variables = True

    def _repeat(self, failed: Executable, error: BaseException) -> None:
        """Runs another way after float16 overflowed or the device failed, and keeps to that way."""
        if str(error) == HALF_OVERFLOW:
            self._builder.precision = "fp32"
            self._forget_other_shapes()
            replacement = self._builder.build(self.index, self._shapes(), self._forget_other_shapes)
        elif not isinstance(error, DEVICE_FAILURES):
            raise error
        elif self._file.has_state or not failed.plan.sources:
            raise RuntimeError(f"{describe_failure(error)}; the run cannot be repeated on the CPU") from error
        else:
            replacement = self._builder.build_on_litert(self.index, self._shapes(), describe_failure(error))
        self._copy_inputs(failed, replacement)
        self._adopt(replacement)
        self.invoke()

    def _copy_inputs(self, source: Executable, destination: Executable) -> None:
        for index in self._writable:
            destination.write(index, source.read(index))

    def _check_no_views(self) -> None:
        if self._leases:
            raise RuntimeError(
                "an array from tensor() still refers to the interpreter's memory; "
                "keep only the function that tensor() returns, or a copy of the array"
            )

    def _constant(self, index: int) -> np.ndarray | None:
        """Inputs and results are told apart without parsing the model, which a start from the cache never does."""
        has_slot = self._executable is not None and index in self._executable.plan.slots
        return None if has_slot else self._file.constant(operator.index(index), self.index)

    def _holder(self, index: int) -> Executable:
        """The executable, if it has valid data for this tensor."""
        name = self._file.tensor_details(operator.index(index), self.index)["name"]
        tensor = f"tensor {index} ({name!r})"
        if self._executable is None:
            raise ValueError(f"{tensor} has no data: call allocate_tensors() first")
        if index not in self._executable.plan.slots:
            raise ValueError(
                f"{tensor} was fused away or its memory is reused; "
                "pass experimental_preserve_all_tensors=True to keep every tensor"
            )
        if self._unfinished and index not in self.inputs:
            raise ValueError(f"{tensor} has no data: the last invoke() did not finish")
        return self._executable

    def _checked_value(self, index: int, value: Any) -> np.ndarray:
        if self._constant(index) is not None:
            raise ValueError(f"cannot set tensor {index}: it is a constant")
        self._holder(index)
        details, array = self.details(index), np.asarray(value)
        tensor = f"cannot set tensor {index} ({details['name']!r})"
        dtype = np.dtype(details["dtype"])
        is_text = dtype.kind == "S" and array.dtype.kind in "SUO"
        if array.dtype != dtype and not is_text:
            raise ValueError(f"{tensor}: it takes {dtype}, but the value is {array.dtype}")
        if list(array.shape) != details["shape"].tolist():
            raise ValueError(f"{tensor}: its shape is {details['shape'].tolist()}, the value's {list(array.shape)}")
        return array

    def _with_present_shape(self, details: Details, computed: dict[int, Shape]) -> Details:
        """Inputs have their new shape from the resize on, all others from the allocation on."""
        index = details["index"]
        shape = computed.get(index)
        latest = next(reversed(self._recent.values()), None)
        if index in self._input_shapes:
            shape = self._input_shapes[index]
        elif latest is not None and (slot := latest.plan.slots.get(index)):
            known_by_run = slot.dynamic and self._has_run and not self._unfinished
            shape = latest.view(index).shape if known_by_run else slot.shape
        if shape is not None:
            if -1 not in details["shape_signature"]:
                details["shape_signature"] = np.array(shape, np.int32)
            details["shape"] = np.array(shape, np.int32)
        return details
