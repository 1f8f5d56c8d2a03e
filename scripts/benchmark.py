"""Times models beside LiteRT: NumPy arrays in, NumPy arrays out, the median of many runs, in microseconds.

    python scripts/benchmark.py models/*.tflite --peer xnnpack --peer litert-gpu --json times.json

Each runtime has a process of its own for each model, so none sees another's threads or memory.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from ai_edge_litert import interpreter as litert

import cldelegate
from cldelegate.runtime.devices import select_device

Run = Callable[[], object]
OURS = "cldelegate"


def seeded_inputs(path: Path) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    inputs = []
    for details in litert.Interpreter(str(path)).get_input_details():
        dtype = np.dtype(details["dtype"])
        largest = np.iinfo(dtype).max if dtype.kind in "iu" and dtype.itemsize <= 2 else 1
        inputs.append(np.asarray(generator.random(details["shape"]) * largest).astype(dtype))
    return inputs


def through_interpreter(interpreter: Any, inputs: list[np.ndarray]) -> Run:
    interpreter.allocate_tensors()
    sources = [details["index"] for details in interpreter.get_input_details()]
    sinks = [details["index"] for details in interpreter.get_output_details()]

    def run() -> object:
        for index, value in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in sinks]

    return run


def on_litert_gpu(path: Path, inputs: list[np.ndarray], precision: str) -> Run:
    from ai_edge_litert import compiled_model as api

    results: Any = through_interpreter(litert.Interpreter(str(path)), inputs)()
    hardware = api.HardwareAccelerator.GPU | api.HardwareAccelerator.CPU
    options = api.Options(hardware, api.CpuOptions(num_threads=4), api.GpuOptions(enforce_f32=precision == "fp32"))
    model = api.CompiledModel.from_file(str(path), options=options)
    sources, sinks = model.create_input_buffers(0), model.create_output_buffers(0)

    def run() -> object:
        for source, value in zip(sources, inputs, strict=True):
            source.write(value)
        model.run_by_index(0, sources, sinks)
        return [sink.read(like.size, like.dtype.type) for sink, like in zip(sinks, results, strict=True)]

    return run


def median_microseconds(run: Run, seconds: float = 0.25) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def measure(runtime: str, path: Path, precision: Any) -> float:
    inputs = seeded_inputs(path)
    if runtime == "xnnpack":  # at its best thread count
        cores = len(os.sched_getaffinity(0))
        interpreters = (litert.Interpreter(str(path), num_threads=count) for count in {1, min(4, cores), cores})
        return min(median_microseconds(through_interpreter(each, inputs)) for each in interpreters)
    if runtime == "litert-gpu":
        return median_microseconds(on_litert_gpu(path, inputs, precision))
    device = select_device()
    if runtime == "portable" and device is not None:
        device = device.with_target(device.target.portable())
    elif runtime != OURS:
        raise typer.BadParameter(f"there is no peer {runtime!r} on this machine")
    interpreter = cldelegate.Interpreter(path, device=device, precision=precision)
    return median_microseconds(through_interpreter(interpreter, inputs))


def timed(processes: ProcessPoolExecutor, runtime: str, path: Path, precision: str) -> dict[str, float]:
    """Empty where a peer cannot run the model, or has no GPU."""
    try:
        return {"us": processes.submit(measure, runtime, path, precision).result()}
    except RuntimeError as error:
        if runtime == OURS:
            raise
        typer.echo(f"{runtime} cannot run {path}: {' '.join(str(error).split())}", err=True)
        return {}


def main(
    models: list[Path],
    peers: Annotated[
        list[str] | None, typer.Option("--peer", help="xnnpack, litert-gpu, or portable: ours on plain OpenCL 1.2.")
    ] = None,
    precision: str = "fp32",
    json_file: Annotated[Path | None, typer.Option("--json", help="For scripts/benchmark_chart.py.")] = None,
) -> None:
    runtimes = [OURS, *(peers or ["xnnpack"])]
    rows: dict[str, dict[str, dict[str, float]]] = {}
    print(f"{precision:36}" + "".join(f"{runtime:>12}" for runtime in runtimes))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for path in models:
            row = {name: timed(processes, name, path, precision) for name in runtimes}
            cells = (f"{cell['us']:12.0f}" if cell else f"{'-':>12}" for cell in row.values())
            print(f"{path.stem[:36]:36}" + "".join(cells), flush=True)
            rows[path.stem] = row
    for peer in runtimes[1:]:
        if ratios := [row[peer]["us"] / row[OURS]["us"] for row in rows.values() if row[peer]]:
            print(f"{peer} / {OURS}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    if json_file:
        json_file.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    typer.run(main)
