"""Reports as text for a terminal. Every cell is literal text, so a name from a file cannot act as markup."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from cldelegate.analysis.lines import SHOWN_ANSWERS, first_values, verdict
from cldelegate.analysis.plan import operators_text, shape_text, shapes_text
from cldelegate.analysis.report import Difference, Latency, PlanReport, Report, Result, Timing, Value
from cldelegate.media.answers import Answer
from cldelegate.media.text import printable

if TYPE_CHECKING:
    from cldelegate.analysis.devices import DeviceReport


def render(report: Report, results: bool = True) -> Group:
    """For `rich.print`. Leave the `results` out where each was shown as a line."""
    parts: list[RenderableType] = [_overview(report)]
    if report.plan:
        parts += plan_tables(report.plan)
    if report.profile is not None:
        parts.append(profile_table(report.profile))
    for result in report.results if results else ():
        parts += _result(result)
    return Group(*[piece for part in parts for piece in (Text(), part)][1:])


def show(renderable: RenderableType) -> None:
    """A pipe gets unbroken lines, for the sake of grep."""
    console = Console()
    if console.is_terminal:
        return console.print(renderable)
    for line in Console(width=1000).render_lines(renderable, pad=False):
        print("".join(segment.text for segment in line).rstrip())


def device_table(devices: Sequence[DeviceReport]) -> RenderableType:
    rows = (
        (d.index, d.name, d.kind, d.platform, d.compute_units, _size(d.memory_bytes), "default" if d.default else "")
        for d in devices
    )
    return _table([">Index", "Device", "Kind", "Platform", ">Units", ">Memory", ""], rows)


def plan_tables(plan: PlanReport) -> Iterator[RenderableType]:
    for number, partition in enumerate(plan.partitions, 1):
        crossings = f"{_count(len(partition.inputs), 'tensor')} in, {len(partition.outputs)} out"
        if partition.place == "cpu":
            rows = [(count, op.name, op.reason) for op, count in Counter(partition.operators).items()]
            yield _table([">Count", "Operator", "Reason"], rows, f"Partition {number}, on the CPU: {crossings}")
        else:
            work = (
                (launch, operators_text(workload), shapes_text(workload), workload.kind)
                for launch, workloads in enumerate(partition.launches, 1)
                for workload in workloads
            )
            title = f"Partition {number}, on the device: {crossings}"
            yield _table([">Launch", "Fused operators", "Shapes", "Kernel"], work, title)
    sizes = {"weights": plan.weight_bytes, "tensors": plan.arena_bytes, "variables": plan.variable_bytes}
    parts = ", ".join(f"{name} {_size(size)}" for name, size in sizes.items())
    yield Text(f"Device memory: {_size(sum(sizes.values()))} ({parts})")


def profile_table(timings: Sequence[Timing]) -> RenderableType:
    if not timings:
        return Text("There is no profile, since nothing runs on an OpenCL device.")
    total = sum(timing.microseconds for timing in timings)
    rows = (
        (
            f"{timing.microseconds:.1f}",
            f"{timing.microseconds / (total or 1):.1%}",
            operators_text(timing.workload),
            shapes_text(timing.workload),
            f"{timing.gigaoperations_per_second:.1f}",
            f"{timing.gigabytes_per_second:.1f}",
        )
        for timing in timings
    )
    title = f"Device time: {total / 1e3:.3f} ms in {_count(len(timings), 'workload')}, each launched alone"
    return _table([">us", ">Share", "Operators", "Shapes", ">GOP/s", ">GB/s"], rows, title)


def _overview(report: Report) -> RenderableType:
    rows = [("Model", report.model), ("Device", f"{report.device}, {report.precision}")]
    if report.signature:
        rows.insert(1, ("Signature", report.signature))
    if report.latency:
        rows.append(("Placement", _placement(report)))
        start = f"{report.latency.startup_ms:.0f} ms, then {report.latency.first_run_ms:.3f} ms for the first run"
        rows += [("Start-up", start), ("Latency", _latency(report.latency))]
    if baseline := report.baseline:
        threads = _count(baseline.threads, "thread")
        rows.append(
            (
                "LiteRT",
                f"median {baseline.latency.median_ms:.3f} ms on {threads}: our speed-up is {baseline.speedup:.2f}x",
            )
        )
    if len(report.results) > 1:
        failed = sum(result.error is not None for result in report.results)
        rows.append(("Files", f"{len(report.results) - failed} ran, {failed} failed"))
    return _table(["", ""], rows)


def _placement(report: Report) -> str:
    launches, left = _count(report.launches, "launch"), report.fallback_ops
    if not left:
        return f"all on the device, in {launches}"
    on_cpu = f"{_count(len(left), 'operator')} on the CPU ({', '.join(dict.fromkeys(left))})"
    return f"{launches} on the device, {on_cpu}" if report.launches else on_cpu


def _latency(latency: Latency) -> str:
    tail = f"p90 {latency.p90_ms:.3f}, p99 {latency.p99_ms:.3f}"
    return f"median {latency.median_ms:.3f} ms, {tail}, over {_count(latency.runs, 'run')}"


def _result(result: Result) -> Iterator[RenderableType]:
    if result.error:
        yield Text(printable(result.error))
        return
    if result.inputs:
        yield _table(["Input", "Type", "Range", "Read as"], ((*_facts(v), v.note) for v in result.inputs))
    yield _table(["Output", "Type", "Range", "First values"], ((*_facts(v), first_values(v)) for v in result.outputs))
    answers = [answer for answer in result.answers if answer.kind != "image"]
    for answer in answers[:SHOWN_ANSWERS]:
        yield _answer(answer, f"{answer.output}, item {answer.item}" if len(answers) > 1 else None)
    if len(answers) > SHOWN_ANSWERS:
        yield Text(f"--json has the other {len(answers) - SHOWN_ANSWERS} answers.")
    if result.comparison:
        headers = ["Output", ">Error", ">Limit", ">Largest difference", ">Values that differ"]
        yield _table(headers, map(_difference, result.comparison.outputs), f"It {verdict(result.comparison)}")
    if result.written:
        yield Text(printable(f"Wrote {', '.join(result.written)}"))


def _answer(answer: Answer, title: str | None) -> RenderableType:
    if not answer.findings:
        return Text("Nothing was detected with a score above the threshold.")
    headers = [">Class", "Label", ">Share" if answer.kind == "mask" else ">Score"]
    headers += [">Left", ">Top", ">Right", ">Bottom"] if answer.kind == "detections" else []
    rows = ((f.index, f.label or "", *(f"{x:.3f}" for x in (f.score, *(f.box or ())))) for f in answer.findings)
    return _table(headers, rows, title)


def _difference(d: Difference) -> tuple[str, ...]:
    return d.tensor, f"{d.error:.1e}", f"{d.limit:.1e}", f"{d.largest:.3g}", f"{d.differing} of {d.elements}"


def _facts(value: Value) -> tuple[str, ...]:
    span = "" if value.minimum is None else f"{value.minimum:.4g} to {value.maximum:.4g}"
    return value.name, f"{value.dtype} {shape_text(value.shape)}", span


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def _size(count: int) -> str:
    power = min(3, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> RenderableType:
    """A ">" before a header aligns its column to the right."""
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(
            Text(header.lstrip(">")), justify="right" if header.startswith(">") else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return Group(Text(printable(title), "bold underline"), table) if title else table
