"""Holds a run to the numeric contract, with LiteRT as the judge, and finds the first tensor that breaks it."""

from __future__ import annotations

import dataclasses
import functools
import os

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from cldelegate.analysis import structure
from cldelegate.analysis.latency import Progress, measure, silent, timed
from cldelegate.analysis.model import Arrays, LoadedModel
from cldelegate.analysis.reference import Reference, with_float_weights
from cldelegate.analysis.report import Baseline, Comparison, Difference, Latency

FLOAT_LIMIT = 1e-4
COARSE_LIMIT = 3e-2  # for half precision, and for the dynamic-range kernels of LiteRT, which quantize activations
REFERENCE, OPTIMIZED = OpResolverType.BUILTIN_REF, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
DEFAULT = OpResolverType.AUTO


class Comparer:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._graph = model.graph
        self._content = model.content
        self._threads: int = model.options.get("num_threads") or os.cpu_count() or 1
        weights = structure.float_weights(self._graph)
        self.contract = structure.integer_contract(self._graph) or ("hybrid" if weights else "float")
        if weights:
            self._content = with_float_weights(model.content, model.subgraph.index, weights)
        # Only integer results need the reference kernels, which take minutes over a large float model.
        self._kernels = REFERENCE if self.contract in ("quantized", "mixed") else OPTIMIZED

    def compare(self, inputs: Arrays, outputs: Arrays) -> Comparison:
        """`outputs` are what the model gave for `inputs` in its first state."""
        try:
            wanted = self._answer(self._kernels, inputs)
        except RuntimeError:  # MediaPipe's custom operators exist only among the default kernels
            self._kernels, wanted = DEFAULT, self._answer(DEFAULT, inputs)
        spread = 0.0
        differences = self._differences(outputs, wanted, spread)
        if any(difference.departs for difference in differences) and self.contract != "quantized":
            spread = self._spread(inputs, wanted)
            differences = self._differences(outputs, wanted, spread)
        departure = next((difference for difference in differences if difference.departs), None)
        if departure is None:
            return Comparison(self.contract, True, differences)
        return Comparison(self.contract, False, differences, self._first_departure(inputs, spread) or departure)

    def baseline(self, inputs: Arrays, ours: Latency, runs: int | None = None, progress: Progress = silent) -> Baseline:
        """LiteRT as its users run it, at the better of two thread counts."""
        timings = {threads: self._time(inputs, threads, runs, progress) for threads in {1, self._threads}}
        threads = min(timings, key=lambda count: timings[count].median_ms)
        return Baseline(threads, timings[threads], timings[threads].median_ms / ours.median_ms)

    def _time(self, inputs: Arrays, threads: int, runs: int | None, progress: Progress) -> Latency:
        def time(kernels: OpResolverType) -> Latency:
            litert, startup = timed(
                lambda: Reference(self._model, self._model.content, kernels, threads).allocate(inputs)
            )
            call = functools.partial(litert, inputs)
            return measure(call, startup, timed(call)[1], runs, progress)

        try:
            return time(DEFAULT)
        except RuntimeError:  # XNNPACK refuses some models outright
            return time(OPTIMIZED)

    def _reference(self, kernels: OpResolverType, inputs: Arrays, preserve_all: bool = False) -> Reference:
        """A new one each time, since LiteRT cannot reset every kind of variable."""
        return Reference(self._model, self._content, kernels, self._threads, preserve_all).allocate(inputs)

    def _answer(self, kernels: OpResolverType, inputs: Arrays) -> Arrays:
        return self._reference(kernels, inputs)(inputs)

    def _spread(self, inputs: Arrays, wanted: Arrays) -> float:
        """How far apart LiteRT's two sets of kernels are, which shows how much the model amplifies rounding."""
        try:
            errors = [difference.error for difference in self._differences(self._answer(DEFAULT, inputs), wanted, 0.0)]
        except RuntimeError:
            return 0.0
        return max(filter(np.isfinite, errors), default=0.0)

    def _limit(self, dtype: np.dtype, spread: float) -> float:
        half = self._model.options.get("precision") == "fp16"
        floor = COARSE_LIMIT if half else FLOAT_LIMIT
        if self.contract in ("quantized", "mixed"):
            return max(spread / 4, floor if dtype.kind in "fc" else 0.0)
        if self.contract == "hybrid" and self._model.runner.plan_summary()["fallback_ops"]:
            floor = COARSE_LIMIT
        return max(floor, min(4000 * spread, 0.5) if half else 4 * spread)

    def _differences(self, got: Arrays, wanted: Arrays, spread: float) -> list[Difference]:
        differences = []
        for port in self._model.outputs:
            ours, theirs = (self._filled(arrays[port.name], port.index, arrays) for arrays in (got, wanted))
            differences.append(difference(port.name, ours, theirs, self._limit(port.dtype, spread)))
        return differences

    def _filled(self, array: np.ndarray, index: int, outputs: Arrays) -> np.ndarray:
        """A detector's outputs hold whatever was in memory past the number of detections."""
        names = {port.index: port.name for port in self._model.outputs}
        for node in self._graph.nodes:
            if node.op == structure.DETECTOR and index in [tensor.index for tensor in node.outputs[:3]]:
                count = node.outputs[3].index
                return array[:, : int(outputs[names[count]].item())] if count in names else array
        return array

    def _first_departure(self, inputs: Arrays, spread: float) -> Difference | None:
        """Runs both again with every tensor kept. None if that cures it, as when the fault is in a fusion."""
        options = self._model.options | {
            "experimental_preserve_all_tensors": True,
            "allow_fallback": True,
            "tune": False,
        }
        ours = LoadedModel(self._model.content, self._model.signature, **options)
        ours.allocate(inputs)
        ours(inputs)
        try:
            litert = self._reference(self._kernels, inputs, preserve_all=True)
            litert(inputs)
        except RuntimeError:  # the default kernels are not used when tensors are kept
            return None
        for position, node in enumerate(self._graph.nodes):
            for index in (tensor.index for tensor in node.outputs if tensor.index is not None and tensor.is_numeric):
                try:
                    got, wanted = ours.subgraph.get_tensor(index), litert.get_tensor(index)
                except ValueError:  # weights that were folded away
                    continue
                found = difference(ours.tensor_name(index), got, wanted, limit=self._limit(wanted.dtype, spread))
                if found.departs and node.op != structure.DETECTOR:
                    return dataclasses.replace(found, operator=f"{node.op} (operator {position})")
        return None


def difference(name: str, got: np.ndarray, wanted: np.ndarray, limit: float) -> Difference:
    """A NaN or an infinity is right where LiteRT has the same, and infinitely wrong anywhere else."""
    if got.shape != wanted.shape:
        return Difference(name, np.inf, limit, np.inf, wanted.size, wanted.size)
    differs = (got != wanted) & ~((got != got) & (wanted != wanted))
    if not differs.any():
        return Difference(name, 0.0, limit, 0.0, 0, wanted.size)
    if wanted.dtype.kind not in "biufc":
        return Difference(name, np.inf, limit, np.inf, int(differs.sum()), wanted.size)
    wide = np.promote_types(wanted.dtype, np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.nan_to_num(np.abs(got[differs].astype(wide) - wanted[differs]), nan=np.inf, posinf=np.inf)
        error = np.linalg.norm(gaps) / max(float(np.linalg.norm(wanted[np.isfinite(wanted)].astype(wide))), 1e-30)
    return Difference(name, float(error), limit, float(gaps.max()), gaps.size, wanted.size)
