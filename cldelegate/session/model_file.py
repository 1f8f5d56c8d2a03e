"""A model's bytes, and what they say before anything is planned."""

from __future__ import annotations

import functools
import hashlib
from typing import TYPE_CHECKING, Any

import ai_edge_litert.interpreter as litert
import numpy as np

from cldelegate.runtime import cache

if TYPE_CHECKING:
    from cldelegate.graph import Model

Details = dict[str, Any]


class ModelFile:
    """Descriptions come from a LiteRT interpreter that is never allocated, so they are exactly what LiteRT gives."""

    def __init__(self, content: bytes, compress_zero_points: bool = False) -> None:
        self.content = content
        self.digest = hashlib.sha256(content).hexdigest()
        self._validate()
        self._outline = litert.Interpreter(
            model_content=content,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_compress_quantization_zero_points=compress_zero_points,
        )
        self.subgraph_count: int = self._outline.num_subgraphs()
        self.signatures: dict[str, dict[str, dict[str, int]]] = self._outline._get_full_signature_list()

    @functools.cached_property
    def model(self) -> Model:
        """The parsed model, which a start from the cache never needs."""
        from cldelegate.reader import read_model

        return read_model(self.content)

    def _validate(self) -> None:
        """LiteRT trusts much of a file, so it gets only those that the reader has accepted."""
        entry = cache.entry_name("valid", self.digest, cache.package_digest())
        if cache.load(entry) is None:
            _ = self.model
            cache.store(entry, b"")

    def signature_subgraph(self, key: str) -> int:
        return int(self._outline._interpreter.GetSubgraphIndexFromSignature(key))

    def boundary(self, subgraph: int) -> tuple[list[int], list[int]]:
        """The indices of a subgraph's inputs and outputs."""
        if subgraph == 0:
            wrapper = self._outline._interpreter
            return wrapper.InputIndices().tolist(), wrapper.OutputIndices().tolist()
        from flatbuffers import encode, packer, table

        # LiteRT tells these for the first subgraph only, and its generated bindings are slow to import.
        model = table.Table(self.content, encode.Get(packer.uoffset, self.content, 0))
        position = model.Indirect(model.Vector(model.Offset(8)) + 4 * subgraph)
        graph = table.Table(self.content, position)
        inputs, outputs = (
            np.frombuffer(self.content, "<i4", graph.VectorLen(field), graph.Vector(field)).tolist() if field else []
            for field in (graph.Offset(6), graph.Offset(8))
        )
        return inputs, outputs

    def tensor_details(self, index: int, subgraph: int) -> Details:
        """Raises ValueError for a tensor that does not exist."""
        details: Details = self._outline._get_tensor_details(index, subgraph)
        return details

    def all_tensor_details(self, subgraph: int) -> list[Details]:
        return list(self._outline.get_tensor_details(subgraph))

    def operator_details(self) -> list[Details]:
        return list(self._outline._get_ops_details())

    def constant(self, index: int, subgraph: int) -> np.ndarray | None:
        try:
            return np.asarray(self._outline.get_tensor(index, subgraph))
        except ValueError:
            return None
