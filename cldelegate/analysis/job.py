"""One request, from the files that it names to its report."""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cldelegate.analysis.latency import Progress, measure, silent, timed
from cldelegate.analysis.model import Arrays, LoadedModel
from cldelegate.analysis.plan import describe_plan, graphviz
from cldelegate.analysis.profile import describe_profile, trace
from cldelegate.analysis.report import Report, Result, Value
from cldelegate.graph import Shape
from cldelegate.media import folders, outputs
from cldelegate.media.answers import Answer, Reading
from cldelegate.media.inputs import Input, Source, naming, read_inputs, seeded_inputs
from cldelegate.media.labels import Labels
from cldelegate.media.ports import Port
from cldelegate.runtime.devices import DeviceSpec, select_device
from cldelegate.runtime.drivers import LITERT
from cldelegate.schema.metadata import Normalization
from cldelegate.session.options import Precision

if TYPE_CHECKING:
    from cldelegate.analysis.compare import Comparer

FIRST_VALUES = 16
READER_THREADS = 8


@dataclass(frozen=True)
class Job:
    """The fields are the options of `clrun`."""

    model: Path
    inputs: Sequence[Source] = ()
    normalization: Normalization | None = None
    bgr: bool = False
    shapes: Sequence[tuple[str | None, Shape]] = ()
    signature: str | None = None
    labels: Path | None = None
    top: int | None = None
    threshold: float | None = None
    outputs: Sequence[Path] = ()
    plan: bool = False
    graph: Path | None = None
    profile: bool = False
    trace: Path | None = None
    compare: bool = False
    runs: int | None = None
    device: DeviceSpec = None
    precision: Precision = "fp32"
    tune: bool = False
    allow_fallback: bool = True
    threads: int | None = None

    @property
    def has_folder(self) -> bool:
        return any(source.path.is_dir() for source in self.inputs)


def run(job: Job, progress: Progress = silent, on_result: Callable[[Result], None] = lambda result: None) -> Report:
    """Raises ValueError or RuntimeError, except for a bad file in a folder: that has a result with an `error`."""
    also_read = [path for path in (job.model, job.labels) if path]
    runs = folders.expand(job.inputs, skipped=also_read)
    many = job.has_folder
    destinations = {name: [folders.destination(path, name, many) for path in job.outputs] for name in runs}
    outputs.check_formats(job.outputs)
    outputs.check_destinations(
        [path for paths in (*destinations.values(), (job.graph, job.trace)) for path in paths if path],
        [*also_read, *(source.path for sources in runs.values() for source in sources)],
    )
    progress("Tuning" if job.tune else "Loading", 0, None)
    work = _Work(job, progress)
    for name, read in zip(runs, _read_ahead([functools.partial(work.read, s) for s in runs.values()]), strict=True):
        progress("Running", len(work.report.results), len(runs) if many else None)
        result = Result([str(source.path) for source in runs[name]])
        inputs = None
        try:
            inputs = read()
            work.process(inputs, result, destinations[name])
        except (ValueError, RuntimeError) as error:
            if not many:
                raise
            result.error = str(error) if inputs is None else f"{', '.join(result.files)}: {error}"
        work.report.results.append(result)
        on_result(result)
    return work.finish()


def _read_ahead(reads: Sequence[Callable[[], dict[str, Input]]]) -> Iterator[Callable[[], dict[str, Input]]]:
    """Decoding a photo takes longer than most models do, so a few threads work on the files that come next."""
    if len(reads) == 1:
        yield reads[0]
        return
    from concurrent.futures import ThreadPoolExecutor

    threads = min(READER_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        pending = deque(pool.submit(read) for read in reads[:threads])
        for read in reads[threads:]:
            pending.append(pool.submit(read))
            yield pending.popleft().result
        while pending:
            yield pending.popleft().result


class _Work:
    """The loaded model, and the report as it grows."""

    def __init__(self, job: Job, progress: Progress) -> None:
        self.job, self.progress = job, progress
        labels = Labels.read(job.labels) if job.labels else None
        with naming(job.model):
            content = job.model.read_bytes()
        self.model, self.startup = timed(lambda: self._load(content))
        self.model.fix_shapes(job.shapes)
        if not job.inputs or len(job.shapes) == len(self.model.inputs):  # refuses a huge shape before it is filled
            self.startup += timed(self.model.allocate)[1]
        self.reading = Reading(
            self.model.outputs,
            self.model.inputs,
            labels,
            {} if labels else self.model.packed_labels(),
            self.model.class_count,
            job.top,
            job.threshold,
            job.normalization,
            job.bgr,
        )
        device = self.model.interpreter.device
        self.report = Report(str(job.model), job.signature, job.precision, device.name if device else LITERT)
        self.report.warnings = self.model.warnings
        self.first_run: float | None = None
        self.latest: Arrays | None = None  # the last inputs that ran

    def _load(self, content: bytes) -> LoadedModel:
        job = self.job
        device = select_device(job.device) or LITERT
        with naming(job.model):
            return LoadedModel(
                content,
                job.signature,
                device=device,
                precision=job.precision,
                tune=job.tune,
                allow_fallback=job.allow_fallback,
                num_threads=job.threads,
            )

    @functools.cached_property
    def comparer(self) -> Comparer:
        from cldelegate.analysis.compare import Comparer

        return Comparer(self.model)

    def read(self, sources: Sequence[Source]) -> dict[str, Input]:
        if not sources:
            return seeded_inputs(self.model.inputs)
        return read_inputs(sources, self.model.inputs, self.job.normalization, self.job.bgr)

    def process(self, inputs: dict[str, Input], result: Result, destinations: Sequence[Path]) -> None:
        arrays = {name: value.array for name, value in inputs.items()}
        values = self._invoke(arrays)
        result.inputs = [_summary(port, arrays[port.name], inputs[port.name].note) for port in self.model.inputs]
        result.outputs = [_summary(port, values[port.name]) for port in self.model.outputs]
        photo = next((value.photo for value in inputs.values() if value.photo), None)
        wants_picture = any(path.suffix.lower() in outputs.PICTURE_SUFFIXES for path in destinations)
        result.answers = self._answers(values, expect_pictures=photo is not None or wants_picture)
        contents = []
        for path in destinations:
            with naming(path):
                contents.append(outputs.encode(path, values, result.answers, self.reading, photo))
        for path, content in zip(destinations, contents, strict=True):
            outputs.write_whole(path, content)
            result.written.append(str(path))
        if self.job.compare:
            result.comparison = self.comparer.compare(arrays, values)

    def _answers(self, values: Arrays, expect_pictures: bool) -> list[Answer]:
        """Labels that the user gave must fit. Where the model's own do not, it still runs, without them."""
        try:
            return self.reading.answers(values, expect_pictures)
        except ValueError as misfit:
            if not self.reading.packed_labels:
                raise
            self.report.warnings.append(f"{misfit}; so its labels are not used")
            self.reading = replace(self.reading, packed_labels={})
            return self.reading.answers(values, expect_pictures)

    def _invoke(self, arrays: Arrays) -> Arrays:
        """Every file meets the model in its first state, so that no result depends on the files before it."""
        if self.first_run is not None:
            self.model.reset()
        _, allocation = timed(lambda: self.model.allocate(arrays))
        values, seconds = timed(lambda: self.model(arrays))
        if self.first_run is None:
            self.startup, self.first_run = self.startup + allocation, seconds
        self.latest = arrays
        return values

    def finish(self) -> Report:
        """Describes and times the model on the last inputs that ran."""
        job, model, report, arrays = self.job, self.model, self.report, self.latest
        if arrays is None or self.first_run is None:
            return report
        model.allocate(arrays)
        report.latency = measure(lambda: model(arrays), self.startup, self.first_run, job.runs, self.progress)
        summary = model.runner.plan_summary()
        report.launches, report.fallback_ops = summary["launches"], summary["fallback_ops"]
        if job.compare:
            report.baseline = self.comparer.baseline(arrays, report.latency, job.runs, self.progress)
        if job.plan or job.graph:
            report.plan = describe_plan(model.runner.plan, model.tensor_name)
            if job.graph:
                outputs.write_whole(job.graph, graphviz(report.plan).encode())
        if job.profile or job.trace:
            self.progress("Profiling", 0, None)
            report.profile = describe_profile(model.runner.profile(max(3, report.latency.runs)))
            if job.trace:
                outputs.write_whole(job.trace, trace(report.profile, report.device).encode())
        return report


def _summary(port: Port, array: np.ndarray, note: str = "") -> Value:
    first = port.real(array.flat[:FIRST_VALUES])
    if not array.size or array.dtype.kind not in "biuf":
        texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in first.tolist()]
        return Value(port.name, array.shape, array.dtype.name, None, None, None, texts, note)
    with np.errstate(invalid="ignore"):
        low, high, mean = port.real(np.array([array.min(), array.max(), array.mean(dtype=float)], float)).tolist()
    return Value(port.name, array.shape, array.dtype.name, low, high, mean, first.tolist(), note)
