"""Runs the operators that the device does not take, on LiteRT."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert.interpreter import Delegate, InterpreterWithCustomOps, OpResolverType

from cldelegate.plan import CpuStep

if TYPE_CHECKING:
    from cldelegate.graph import Shape


@dataclass(frozen=True)
class CpuOptions:
    """The partitions of one Interpreter share one of these."""

    num_threads: int | None = None
    delegates: Sequence[Delegate] = ()
    custom_op_registerers: Sequence[str | Callable[[int], object]] = ()
    resolver: OpResolverType = OpResolverType.AUTO
    # The interpreter of the user's whole file: its variables outlive a resize, and all signatures see them.
    whole_models: dict[bool, Any] = field(default_factory=dict, compare=False, repr=False)


class CpuPartition:
    def __init__(self, step: CpuStep, options: CpuOptions) -> None:
        self._subgraph = step.subgraph or 0
        # Reference kernels are missing for a few operators and types, and XNNPACK fails on some valid models.
        resolvers = [options.resolver, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, OpResolverType.AUTO]
        if step.reference_kernels:
            resolvers.insert(0, OpResolverType.BUILTIN_REF)
        elif step.keeps_all_tensors and options.resolver != OpResolverType.BUILTIN_REF:
            del resolvers[0]
        errors = []
        for resolver in dict.fromkeys(resolvers):
            try:
                self._load(step, options, resolver)
                return
            except (RuntimeError, ValueError) as error:
                errors.append(" ".join(str(error).split()))
        raise RuntimeError(f"LiteRT cannot run the operators left to the CPU: {errors[0]}")

    def _load(self, step: CpuStep, options: CpuOptions, resolver: OpResolverType) -> None:
        is_whole = step.subgraph is not None
        loaded: Any = options.whole_models.get(step.keeps_all_tensors) if is_whole else None
        if loaded is None:
            interpreter = InterpreterWithCustomOps(
                list(options.custom_op_registerers),
                model_content=step.model,
                experimental_delegates=list(options.delegates),
                num_threads=options.num_threads,
                experimental_op_resolver_type=resolver,
                experimental_preserve_all_tensors=step.keeps_all_tensors,
            )
            loaded = interpreter, {}
        self._interpreter: Any = loaded[0]
        self._allocated: dict[int, list[Shape]] = loaded[1]  # the input shapes of each subgraph
        # The wrapper is what the public methods call, after checks that cost more than a small operator.
        self._wrapper = self._interpreter._interpreter
        self._inputs = step.inputs if is_whole else self._wrapper.InputIndices().tolist()
        self._outputs = step.outputs if is_whole else self._wrapper.OutputIndices().tolist()
        if step.input_shapes is not None:
            self._allocate(list(step.input_shapes))
        if is_whole:
            options.whole_models[step.keeps_all_tensors] = loaded

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results are fresh arrays."""
        wrapper, subgraph = self._wrapper, self._subgraph
        shapes = [value.shape for value in inputs]
        if shapes != self._allocated.get(subgraph):
            self._allocate(shapes)
        for index, value in zip(self._inputs, inputs, strict=True):
            wrapper.SetTensor(index, value, subgraph)
        wrapper.Invoke(subgraph)
        return [self._result(index) for index in self._outputs]

    def _result(self, index: int) -> np.ndarray:
        try:
            return np.asarray(self._wrapper.GetTensor(index, self._subgraph))
        except ValueError:  # LiteRT refuses to return an empty tensor
            if (shape := self._wrapper.TensorSize(index, self._subgraph)).all():
                raise
            return np.zeros(shape, self._wrapper.TensorType(index, self._subgraph))

    def reset_variables(self) -> None:
        self._wrapper.ResetVariableTensors()

    def _allocate(self, shapes: list[Shape]) -> None:
        self._allocated.pop(self._subgraph, None)
        for index, shape in zip(self._inputs, shapes, strict=True):
            self._wrapper.ResizeInputTensor(index, np.array(shape, np.int32), False, self._subgraph)
        self._wrapper.AllocateTensors(self._subgraph)
        self._allocated[self._subgraph] = shapes
