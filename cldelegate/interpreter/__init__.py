"""LiteRT's Interpreter API, with the same values, types and kinds of error."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from cldelegate.interpreter.delegate import Delegate, load_delegate
from cldelegate.interpreter.signature_runner import SignatureRunner
from cldelegate.runtime import drivers
from cldelegate.session import process  # noqa: F401  (its exit handler must run after the application's)
from cldelegate.session.options import Options, Precision, Registerer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cldelegate.plan import Plan, Workload
    from cldelegate.runtime.devices import Device, DeviceSpec
    from cldelegate.session.model_file import Details

__all__ = ["Delegate", "Interpreter", "InterpreterWithCustomOps", "OpResolverType", "SignatureRunner", "load_delegate"]


class Interpreter:
    """Runs a .tflite model on an OpenCL device, and on LiteRT whatever the device cannot run.

    The positional arguments are LiteRT's. Delegates and the resolver apply to the operators left to LiteRT, and
    the switches for its delegate's internals are accepted and have no effect.

    Args:
        device: "gpu", "cpu", "litert", an index, a part of a name, or a `Device`. The default is the environment's
            CLDELEGATE_DEVICE, else the best GPU, else an OpenCL CPU, else LiteRT alone.
        precision: "fp16" stores and multiplies floats in half precision.
        allow_fallback: if False, an operator that the device cannot run is an error that gives the reason.
        tune: time the candidate kernels of each workload, and remember the winners for later runs.
    """

    _custom_op_registerers: Sequence[Registerer] = ()

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        device: DeviceSpec = None,
        precision: Precision = "fp32",
        allow_fallback: bool = True,
        tune: bool = False,
    ) -> None:
        options = Options(
            device=device,
            precision=precision,
            allow_fallback=allow_fallback,
            tune=tune,
            preserve_all=bool(experimental_preserve_all_tensors),
            compress_zero_points=experimental_compress_quantization_zero_points,
            num_threads=num_threads,
            resolver=experimental_op_resolver_type,
            delegates=tuple(experimental_delegates or ()),
            custom_op_registerers=tuple(self._custom_op_registerers),
        )
        self.__setstate__((_model_bytes(model_path, model_content), options))

    def __getstate__(self) -> tuple[bytes, Options]:
        """An interpreter pickles as its model and options, without tensors, sizes or variables."""
        if self._session.options.delegates:
            raise TypeError("an Interpreter with experimental_delegates cannot be pickled")
        return self._session.file.content, self._session.options

    def __setstate__(self, state: tuple[bytes, Options]) -> None:
        content, options = state
        with drivers.starting_for(options.device):  # they take about as long as this import
            from cldelegate.session.loaded_model import Session

            self._session = Session(content, options)
        self._main = self._session.main

    def allocate_tensors(self) -> None:
        """Plans and builds for the present input shapes."""
        self._main.allocate()

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies `value`, which must have the tensor's type and shape."""
        self._main.set_tensor(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """The tensor's value, in an array that no later call changes."""
        return (self._session.subgraph(subgraph_index) if subgraph_index else self._main).get_tensor(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives a writable view. Drop the view before the next invoke, allocation or resize."""
        return functools.partial(self._main.view, tensor_index)

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Takes a tensor index. With `strict`, only the -1s of the shape signature may change."""
        self._main.resize(input_index, tensor_size, strict)

    def reset_all_variables(self) -> None:
        """Clears the state of recurrent operators. As in LiteRT, resource variables keep their values."""
        self._main.reset_variables()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        return self._session.subgraph(subgraph_index).all_details()

    def num_subgraphs(self) -> int:
        return self._session.file.subgraph_count

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = self._session.file.signatures
        return {key: {side: list(names) for side, names in sides.items()} for key, sides in signatures.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has exactly one signature."""
        if signature_key is None:
            keys = list(self._session.file.signatures)
            if len(keys) != 1:
                raise ValueError(f"a signature key is needed unless the model has exactly one; it has {keys}")
            signature_key = keys[0]
        return SignatureRunner(self, signature_key)

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._session.options.compress_zero_points

    def _get_ops_details(self) -> list[Details]:
        """Private in LiteRT too, but tools use it."""
        return self._session.file.operator_details()

    @property
    def device(self) -> Device | None:
        """The OpenCL device, or None on LiteRT alone."""
        return self._session.builder.device

    @property
    def plan(self) -> Plan:
        """The plan for the present input shapes. Allocates if need be."""
        return self._main.executable().plan

    def plan_summary(self) -> dict[str, Any]:
        """Where the model runs: the device, the launches per invoke, and each operator left to the CPU."""
        return self._session.summary(self._main)

    def profile(self, runs: int = 20) -> list[tuple[Workload, float]]:
        """The device's seconds for each workload, launched alone on the present inputs."""
        return self._main.profile(runs)


class InterpreterWithCustomOps(Interpreter):
    """An interpreter whose CPU partitions also know the operators that the registerers add."""

    def __init__(self, custom_op_registerers: Sequence[Registerer] | None = None, **arguments: Any) -> None:
        self._custom_op_registerers = custom_op_registerers or ()
        super().__init__(**arguments)


def _model_bytes(path: str | os.PathLike[str] | None, content: bytes | None) -> bytes:
    if path and content:
        raise ValueError("give either model_path or model_content, not both")
    if path:
        try:
            return Path(path).read_bytes()
        except OSError as error:
            raise ValueError(f"cannot open {os.fspath(path)!r}: {error.strerror}") from error
    if content is None:
        raise ValueError("give model_path or model_content")
    if not isinstance(content, bytes):
        raise TypeError(f"model_content must be bytes, not {type(content).__name__}")
    return content
