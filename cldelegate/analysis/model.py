"""A model as a function from named arrays to named arrays, with all that it says about their meaning."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cldelegate.analysis.structure import class_counts
from cldelegate.graph import Graph, Shape
from cldelegate.interpreter import Interpreter
from cldelegate.media.labels import Labels
from cldelegate.media.ports import Port, find_port
from cldelegate.schema.metadata import Metadata, TensorMetadata, read_metadata, read_packed_file
from cldelegate.session.model_file import Details

type Arrays = Mapping[str, np.ndarray]


class LoadedModel:
    """One signature, or else the first subgraph. `options` are the Interpreter's."""

    def __init__(self, content: bytes, signature: str | None = None, **options: Any) -> None:
        self.content, self.signature, self.options = content, signature, options
        self._open()
        self.warnings: list[str] = []
        metadata = Metadata()
        with self._optional():
            metadata = read_metadata(content) if self.subgraph.index == 0 else metadata
        self.inputs = self._ports("inputs", self.subgraph.inputs, metadata.inputs)
        self.outputs = self._ports("outputs", self.subgraph.outputs, metadata.outputs)

    def _open(self) -> None:
        self.interpreter = Interpreter(model_content=self.content, **self.options)
        session, key = self.interpreter._session, self.signature
        self.runner = self.interpreter.get_signature_runner(key) if key else self.interpreter
        self.file = session.file
        self.subgraph = session.subgraph(self.file.signature_subgraph(key) if key else 0)

    def reset(self) -> None:
        """Back to the first state. As in LiteRT, only a new interpreter has new resource variables."""
        if self._has_resources:
            self._open()
        else:
            self.interpreter.reset_all_variables()

    def fix_shapes(self, shapes: Sequence[tuple[str | None, Shape]]) -> None:
        """Resizes inputs for good: files are then fitted to these shapes. Those without a name go in order."""
        for position, (name, shape) in enumerate(shapes):
            port = find_port(self.inputs, str(position) if name is None else name)
            self.inputs[self.inputs.index(port)] = dataclasses.replace(port, shape=shape, free_axes=())

    def allocate(self, inputs: Arrays | None = None) -> None:
        """For the shapes of these arrays, or else for those of the ports."""
        shapes = {port: inputs[port.name].shape if inputs else port.shape for port in self.inputs}
        for port, shape in shapes.items():
            self.subgraph.resize(port.index, shape)
        try:
            self.subgraph.allocate()
        except (ValueError, RuntimeError) as error:
            unset = [port for port, shape in shapes.items() if any(shape[axis] == 1 for axis in port.free_axes if axis)]
            if inputs or not unset or "fallback" in str(error):
                raise
            raise ValueError(f"input {unset[0]} leaves sizes open; give them with --shape ({error})") from error

    def __call__(self, inputs: Arrays) -> dict[str, np.ndarray]:
        for port in self.inputs:
            self.subgraph.set_tensor(port.index, inputs[port.name])
        self.subgraph.invoke()
        return {port.name: self.subgraph.get_tensor(port.index) for port in self.outputs}

    def tensor_name(self, index: int) -> str:
        name = self.file.tensor_details(index, self.subgraph.index)["name"] if index >= 0 else ""
        return f"{name} (tensor {index})" if name else f"tensor {index}"

    def packed_labels(self) -> dict[str, Labels]:
        """The label files in the model, by the output that each is for."""
        labels = {}
        for port in self.outputs:
            if (name := port.metadata.label_file) and (content := read_packed_file(self.content, name)):
                with self._optional():
                    labels[port.name] = Labels.parse(content, f"{name} in the model")
        return labels

    def class_count(self, port: Port) -> int | None:
        """How many classes there are to choose from, for an output that holds class numbers."""
        return self._class_counts.get(port.index)

    @functools.cached_property
    def _has_resources(self) -> bool:
        return any(node.op == "VAR_HANDLE" for graph in self.file.model.subgraphs for node in graph.nodes)

    @functools.cached_property
    def graph(self) -> Graph:
        """The operators as the file has them. A plain run from the cache never reads these."""
        return self.file.model.subgraphs[self.subgraph.index]

    @functools.cached_property
    def _class_counts(self) -> dict[int | None, int]:
        return class_counts(self.graph)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """A model runs even if what describes it cannot be read."""
        try:
            yield
        except ValueError as error:
            self.warnings.append(f"{error}; so it is not used")

    def _ports(self, side: str, indices: Sequence[int], metadata: Sequence[TensorMetadata]) -> list[Port]:
        keys = [key for key in self.file.signatures if self.file.signature_subgraph(key) == self.subgraph.index]
        signed = self.file.signatures[self.signature or keys[0]][side] if keys else {}
        described = dict(zip(indices, metadata, strict=True)) if len(metadata) == len(indices) else {}
        details = {index: self.subgraph.details(index) for index in indices}
        named = signed.items() if self.signature else [(details[index]["name"], index) for index in indices]
        ports: dict[str, Port] = {}
        for position, (name, index) in enumerate(named):
            while not name or name in ports:
                name = f"{name or side[:-1]}_{position}"
            aliases = [alias for alias in signed if signed[alias] == index]
            ports[name] = _port(name, details[index], aliases, described.get(index, TensorMetadata()))
        return list(ports.values())


def _port(name: str, details: Details, aliases: list[str], metadata: TensorMetadata) -> Port:
    scale, zero_point = details["quantization"]
    dtype = np.dtype(details["dtype"])
    return Port(
        name=name,
        shape=tuple(details["shape"].tolist()),
        dtype=dtype,
        scale=scale if dtype.kind in "iu" else 0.0,
        zero_point=zero_point,
        free_axes=tuple(np.flatnonzero(details["shape_signature"] == -1).tolist()),
        aliases=tuple(filter(None, (*aliases, details["name"], metadata.name))),
        metadata=metadata,
        index=details["index"],
    )
