"""Explains a plan: as data, and as a Graphviz graph."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from cldelegate.analysis.report import CpuOperator, Partition, PlanReport, Work
from cldelegate.graph import Shape
from cldelegate.media.text import printable
from cldelegate.plan import CpuStep, Plan


def describe_plan(plan: Plan, tensor_name: Callable[[int], str] = "tensor {}".format) -> PlanReport:
    def names(slots: Iterable[int]) -> list[str]:
        return [tensor_name(slot) for slot in slots if slot != plan.fault]

    partitions = []
    for step in plan.steps:
        if isinstance(step, CpuStep):
            operators = [CpuOperator(*operator) for operator in step.operators]
            partitions.append(Partition("cpu", names(step.inputs), names(step.outputs), operators=operators))
        else:
            launches = [list(map(Work.of, launch.workloads)) for launch in step.launches]
            partitions.append(Partition("device", names(step.uploads), names(step.downloads), launches))
    return PlanReport(
        partitions,
        weight_bytes=sum(block.nbytes for block in plan.blocks.values()),
        arena_bytes=sum(plan.arenas.values()),
        variable_bytes=sum(variable.nbytes for variable in plan.variables.values()),
    )


def operators_text(workload: Work) -> str:
    return " + ".join(workload.operators) or workload.kind


def shapes_text(workload: Work) -> str:
    inputs, outputs = (" ".join(map(shape_text, side)) for side in (workload.input_shapes, workload.output_shapes))
    return f"{inputs} -> {outputs}"


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def graphviz(plan: PlanReport) -> str:
    """A box for each partition, with its work in the order of execution, and between them the tensors that cross."""
    lines = [
        "digraph plan {",
        "  compound=true;",
        '  node [shape=box, style=filled, fillcolor=white, fontname="sans-serif"];',
    ]
    tensors = dict.fromkeys(name for part in plan.partitions for name in (*part.inputs, *part.outputs))
    identifiers = {name: f"tensor{number}" for number, name in enumerate(tensors)}
    lines += [
        f"  {identifiers[name]} [shape=ellipse, label={_quoted(name if len(name) < 60 else '...' + name[-57:])}];"
        for name in tensors
    ]
    for number, partition in enumerate(plan.partitions, 1):
        labels = list(_labels(partition)) or [_quoted("copies")]
        nodes = [f"work{number}_{position}" for position in range(len(labels))]
        title, colour = ("CPU", "mistyrose") if partition.place == "cpu" else ("device", "lightblue")
        lines.append(f'  subgraph cluster{number} {{ label="{number}: {title}"; style=filled; fillcolor={colour};')
        lines += [f"    {node} [label={label}];" for node, label in zip(nodes, labels, strict=True)]
        lines += [f"    {before} -> {after} [style=dotted];" for before, after in itertools.pairwise(nodes)]
        lines.append("  }")
        lines += [f"  {identifiers[name]} -> {nodes[0]} [lhead=cluster{number}];" for name in partition.inputs]
        lines += [f"  {nodes[-1]} -> {identifiers[name]} [ltail=cluster{number}];" for name in partition.outputs]
    return "\n".join([*lines, "}\n"])


def _labels(partition: Partition) -> Iterator[str]:
    for operator, count in Counter(partition.operators).items():
        yield _quoted(f"{count} x {operator.name}" if count > 1 else operator.name, operator.reason)
    for number, launch in enumerate(partition.launches, 1):
        for workload in launch:
            yield _quoted(operators_text(workload), shapes_text(workload), f"launch {number}: {workload.kind}")


def _quoted(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even in a plain quoted string."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line[:500]).translate(escapes) for line in lines) + '"'
