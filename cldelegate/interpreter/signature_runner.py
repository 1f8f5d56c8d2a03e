"""Calls one of a model's signatures by the names of its inputs and outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from cldelegate.interpreter import Interpreter
    from cldelegate.plan import Plan, Workload
    from cldelegate.session.model_file import Details


class SignatureRunner:
    """Made by `Interpreter.get_signature_runner`. It shares weights and variables with the other signatures."""

    def __init__(self, interpreter: Interpreter | None = None, signature_key: str | None = None) -> None:
        if interpreter is None or signature_key is None:
            raise ValueError("a SignatureRunner needs an interpreter and a signature key")
        self._session = interpreter._session
        signatures = self._session.file.signatures
        if signature_key not in signatures:
            raise ValueError(f"the model has no signature {signature_key!r}; its signatures are {list(signatures)}")
        self._inputs = signatures[signature_key]["inputs"]
        self._outputs = signatures[signature_key]["outputs"]
        self._subgraph = self._session.subgraph(self._session.file.signature_subgraph(signature_key))

    def __call__(self, /, **arrays: np.ndarray) -> dict[str, np.ndarray]:
        """Runs the signature, resized to the arrays' shapes."""
        if arrays.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes the inputs {list(self._inputs)}, not {list(arrays)}")
        inputs = {self._inputs[name]: value for name, value in arrays.items()}
        results = self._subgraph.call(inputs, list(self._outputs.values()))
        return dict(zip(self._outputs, results, strict=True))

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}

    def plan_summary(self) -> dict[str, Any]:
        """As `Interpreter.plan_summary`, for this signature at the shapes of its last call."""
        return self._session.summary(self._subgraph)

    @property
    def plan(self) -> Plan:
        return self._subgraph.executable().plan

    def profile(self, runs: int = 20) -> list[tuple[Workload, float]]:
        """As `Interpreter.profile`, for this signature."""
        return self._subgraph.profile(runs)
