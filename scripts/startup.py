"""Times new processes from their start to their first answer, beside LiteRT.

    python scripts/startup.py models/*.tflite

A cold start finds the cache of cldelegate and that of the driver empty. Python's own bytecode is always cached,
as it is after an installation by pip. CLDELEGATE_DEVICE chooses the device.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

INTERPRETER = """
import sys
import numpy as np
from {package}.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
for tensor in interpreter.get_input_details():
    interpreter.set_tensor(tensor["index"], np.zeros(tensor["shape"], tensor["dtype"]))
interpreter.invoke()
results = [interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()]
print("answered", flush=True)
"""
ACCELERATOR = """
import sys
import numpy as np
from ai_edge_litert import compiled_model as api
hardware = api.HardwareAccelerator.GPU | api.HardwareAccelerator.CPU
options = api.Options(hardware, api.CpuOptions(num_threads=4), api.GpuOptions(enforce_f32=True))
model = api.CompiledModel.from_file(sys.argv[1], options=options)
inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
model.run_by_index(0, inputs, outputs)
outputs[0].read(1, np.int8)
print("answered", flush=True)
"""


def seconds_to_answer(program: str, model: Path, environment: dict[str, str]) -> float:
    """NaN if there is no answer."""
    start = time.perf_counter()
    command = [sys.executable, "-c", program, str(model)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        answered = any(line.strip() == b"answered" for line in process.stdout)
        return time.perf_counter() - start if answered else float("nan")


def measure(model: Path, programs: dict[str, str], runs: int, bytecode: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        caches = ("CLDELEGATE_CACHE", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")
        environment = os.environ | {name: os.path.join(folder, name) for name in caches}
        environment |= {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        first = {name: seconds_to_answer(program, model, environment) for name, program in programs.items()}
        rounds = [
            [seconds_to_answer(program, model, environment) for program in programs.values()] for _ in range(runs)
        ]
    warm = map(statistics.median, zip(*rounds, strict=True))
    return {"cold": first["warm"], **dict(zip(programs, warm, strict=True))}


def main(
    models: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False)],
    runs: Annotated[int, typer.Option(min=1, help="Warm starts of each program, taken in turns.")] = 5,
    litert_gpu: Annotated[bool, typer.Option(help="Time LiteRT's GPU accelerator too.")] = False,
) -> None:
    programs = {
        "warm": INTERPRETER.format(package="cldelegate"),
        "LiteRT": INTERPRETER.format(package="ai_edge_litert"),
    }
    if litert_gpu:
        programs["LiteRT GPU"] = ACCELERATOR
    print(f"{'seconds':36}" + "".join(f"{name:>12}" for name in ["cold", *programs]))
    rows = []
    with tempfile.TemporaryDirectory() as bytecode:
        measure(Path(__file__).parents[1] / "models/digits_f32.tflite", programs, 1, bytecode)
        for model in models:
            rows.append(measure(model, programs, runs, bytecode))
            print(f"{model.stem[:36]:36}" + "".join(f"{seconds:12.2f}" for seconds in rows[-1].values()), flush=True)
    for peer in list(programs)[1:]:
        for start in "warm", "cold":
            if ratios := [row[start] / row[peer] for row in rows if row[start] > 0 and row[peer] > 0]:
                summary = f"median {statistics.median(ratios):.1f}, worst {max(ratios):.1f}"
                print(f"{start} start / {peer}: {summary}, on {len(ratios)} models")


if __name__ == "__main__":
    typer.run(main)
