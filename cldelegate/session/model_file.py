"""A model's bytes, and what they say before anything is planned."""

from __future__ import annotations

import functools
import hashlib
import json
from typing import TYPE_CHECKING, Any

import ai_edge_litert.interpreter as litert
import numpy as np

from cldelegate.runtime import cache

if TYPE_CHECKING:
    from cldelegate.graph import Model

type Details = dict[str, Any]


class ModelFile:
    """Descriptions come from a LiteRT interpreter that is never allocated, so they are exactly what LiteRT gives."""

    def __init__(self, content: bytes, compress_zero_points: bool = False) -> None:
        self.content = content
        self.digest = hashlib.sha256(content).hexdigest()
        facts = self._validated_facts()
        self.boundaries: list[tuple[list[int], list[int]]] = facts["boundaries"]  # each subgraph's inputs and outputs
        self.has_state: bool = facts["has_state"]  # so that a run cannot simply be repeated
        self._outline = litert.Interpreter(
            model_content=content,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_compress_quantization_zero_points=compress_zero_points,
        )
        self._constants: dict[int, dict[int | None, np.ndarray | None]] = {}
        self.subgraph_count: int = self._outline.num_subgraphs()
        self.signatures: dict[str, dict[str, dict[str, int]]] = self._outline._get_full_signature_list()

    @functools.cached_property
    def model(self) -> Model:
        """The parsed model, which a start from the cache never needs."""
        from cldelegate.reader import read_model

        return read_model(self.content)

    def _validated_facts(self) -> dict[str, Any]:
        """What LiteRT does not tell. It trusts much of a file, so it gets only those that the reader has accepted."""
        entry = cache.entry_name("model", self.digest, cache.package_digest())
        if stored := cache.load(entry):
            return dict(json.loads(bytes(stored)))
        graphs = self.model.subgraphs
        facts = {
            "boundaries": [[[x.index for x in side] for side in (graph.inputs, graph.outputs)] for graph in graphs],
            "has_state": any(tensor.is_state for graph in graphs for tensor in graph.tensors())
            or any(node.op == "VAR_HANDLE" for graph in graphs for node in graph.nodes),
        }
        cache.store(entry, json.dumps(facts).encode())
        return facts

    def signature_subgraph(self, key: str) -> int:
        return int(self._outline._interpreter.GetSubgraphIndexFromSignature(key))

    def tensor_details(self, index: int, subgraph: int) -> Details:
        """Raises ValueError for a tensor that does not exist."""
        try:
            return dict(self._outline._get_tensor_details(index, subgraph))
        except UnicodeDecodeError as error:
            raise ValueError(f"the model is damaged: the name of tensor {index} is not UTF-8") from error

    def all_tensor_details(self, subgraph: int) -> list[Details]:
        return list(self._outline.get_tensor_details(subgraph))

    def operator_details(self) -> list[Details]:
        return list(self._outline._get_ops_details())

    def constant(self, index: int, subgraph: int) -> np.ndarray | None:
        """A copy of a numeric constant. LiteRT's own get_tensor can crash on resources and packed types."""
        if subgraph not in self._constants:
            tensors = self.model.subgraphs[subgraph].tensors()
            self._constants[subgraph] = {tensor.index: tensor.data for tensor in tensors if tensor.is_numeric}
        data = self._constants[subgraph].get(index)
        return None if data is None else data.copy()
