"""The report of a run, as plain data. `schema/report.schema.json` describes its JSON form."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from cldelegate import __version__
from cldelegate.graph import Shape
from cldelegate.media.answers import Answer
from cldelegate.plan import Workload

VERSION = 1  # fields may be added under one version, but never removed or given another meaning


@dataclass(frozen=True)
class Value:
    """An input or output. Its numbers are real values, also where the tensor is quantized."""

    name: str
    shape: Shape
    dtype: str
    minimum: float | None
    maximum: float | None
    mean: float | None
    first: list[Any]
    note: str = ""  # how an input was read


@dataclass(frozen=True)
class Difference:
    """How far one tensor is from LiteRT's."""

    tensor: str
    error: float  # relative, in the 2-norm
    limit: float
    largest: float  # absolute, in stored values
    differing: int
    elements: int
    operator: str | None = None

    @property
    def departs(self) -> bool:
        return self.error > self.limit


@dataclass(frozen=True)
class Comparison:
    contract: str  # "quantized", "mixed", "float" or "hybrid"
    matches: bool
    outputs: list[Difference]
    first_departure: Difference | None = None


@dataclass
class Result:
    """What came of one set of input files."""

    files: list[str]
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    comparison: Comparison | None = None
    written: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class Latency:
    """From NumPy arrays in to NumPy arrays out. The first run is not among the `runs`."""

    startup_ms: float
    first_run_ms: float
    runs: int
    minimum_ms: float
    median_ms: float
    p90_ms: float
    p99_ms: float
    maximum_ms: float


@dataclass(frozen=True)
class Baseline:
    """LiteRT's default CPU kernels, at the faster of one thread and all cores."""

    threads: int
    latency: Latency
    speedup: float  # its median over ours


@dataclass(frozen=True)
class CpuOperator:
    name: str
    reason: str


@dataclass(frozen=True)
class Work:
    """What reports keep of a workload, so that the plan's own fields are free to change."""

    kind: str
    operators: tuple[str, ...]
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    operations: int
    bytes_moved: int

    @classmethod
    def of(cls, workload: Workload) -> Work:
        return cls(*(getattr(workload, kept.name) for kept in fields(cls)))


@dataclass(frozen=True)
class Partition:
    place: str  # "device" or "cpu"
    inputs: list[str]
    outputs: list[str]
    launches: list[list[Work]] = field(default_factory=list)
    operators: list[CpuOperator] = field(default_factory=list)


@dataclass(frozen=True)
class PlanReport:
    partitions: list[Partition]
    weight_bytes: int
    arena_bytes: int
    variable_bytes: int


@dataclass(frozen=True)
class Timing:
    """A workload's time on the device, when launched alone."""

    position: int  # in the order of execution
    workload: Work
    microseconds: float
    gigaoperations_per_second: float
    gigabytes_per_second: float


@dataclass
class Report:
    model: str
    signature: str | None
    precision: str
    device: str
    launches: int = 0
    fallback_ops: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    latency: Latency | None = None
    baseline: Baseline | None = None
    plan: PlanReport | None = None
    profile: list[Timing] | None = None  # slowest first
    warnings: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether every file ran, and every comparison matched."""
        return all(not r.error and (r.comparison is None or r.comparison.matches) for r in self.results)

    def to_json(self) -> str:
        return to_json(ok=self.ok, **vars(self))


def to_json(**content: Any) -> str:
    """A versioned document. JSON has no NaN or infinity, so those become null."""
    return json.dumps(_plain({"version": VERSION, "cldelegate": __version__, **content}), indent=2)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
