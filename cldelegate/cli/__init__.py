"""The `clrun` command: options in, `cldelegate.analysis` at work, text out."""

import enum
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cldelegate import __version__
from cldelegate.cli.progress import ProgressBar
from cldelegate.cli.streams import tidy_streams
from cldelegate.runtime import drivers

if TYPE_CHECKING:
    from cldelegate.analysis import Job
    from cldelegate.analysis.report import Result

INPUTS, ANSWERS, ANALYSIS, DEVICE = "Inputs", "Answers", "Analysis", "Device"

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)


class Precision(enum.Enum):
    fp32 = "fp32"
    fp16 = "fp16"


def _option(panel: str, names: str, help_text: str, **settings: Any) -> Any:
    """`names` holds the option's spellings, and then the name of its value if it takes one."""
    flags = [word for word in names.split() if word.startswith("-")]
    metavar = next((word for word in names.split() if not word.startswith("-")), None)
    return typer.Option(*flags, help=help_text, metavar=metavar, rich_help_panel=panel, show_default=False, **settings)


@app.command(no_args_is_help=True)
def clrun(
    model: Annotated[Path | None, typer.Argument(help="A .tflite file.", show_default=False)] = None,
    inputs: Annotated[
        list[str] | None,
        _option(INPUTS, "--input -i [NAME=]FILE", "An image, WAV, .npy, .npz, text numbers, raw bytes, or a folder."),
    ] = None,
    mean: Annotated[str | None, _option(INPUTS, "--mean M[,M,M]", "A pixel becomes (pixel - mean) / std.")] = None,
    std: Annotated[str | None, _option(INPUTS, "--std S[,S,S]", "See --mean. Pixels run from 0 to 255.")] = None,
    bgr: Annotated[bool, _option(INPUTS, "--bgr", "Feed images as blue, green, red.")] = False,
    shapes: Annotated[
        list[str] | None, _option(INPUTS, "--shape [NAME=]SIZES", "Resize an input, as in 1,256,256,3.")
    ] = None,
    signature: Annotated[str | None, _option(INPUTS, "--signature KEY", "Run this signature.")] = None,
    labels: Annotated[Path | None, _option(ANSWERS, "--labels -l FILE", "Class names, plain or numbered.")] = None,
    top: Annotated[int | None, _option(ANSWERS, "--top N", "Show the N best classes or detections.", min=1)] = None,
    threshold: Annotated[
        float | None, _option(ANSWERS, "--threshold SCORE", "Hide detections below it: 0.5 unless --top is given.")
    ] = None,
    outputs: Annotated[
        list[Path] | None, _option(ANSWERS, "--output -o FILE", "Write the outputs as .npz or .npy, or as an image.")
    ] = None,
    json: Annotated[bool, _option(ANSWERS, "--json", "Print the whole report as JSON, and nothing else.")] = False,
    plan: Annotated[bool, _option(ANALYSIS, "--plan", "Show partitions, fusions, CPU operators and memory.")] = False,
    graph: Annotated[Path | None, _option(ANALYSIS, "--graph FILE.dot", "Write the plan for Graphviz.")] = None,
    profile: Annotated[bool, _option(ANALYSIS, "--profile", "Show device time by workload, slowest first.")] = False,
    trace: Annotated[Path | None, _option(ANALYSIS, "--trace FILE.json", "Write the profile for Perfetto.")] = None,
    compare: Annotated[bool, _option(ANALYSIS, "--compare", "Check error and speed against LiteRT.")] = False,
    runs: Annotated[int | None, _option(ANALYSIS, "--runs N", "Time N runs after the first.", min=1)] = None,
    device: Annotated[
        str | None, _option(DEVICE, "--device -d DEVICE", "gpu, cpu, litert, an index, or a part of a name.")
    ] = None,
    list_devices: Annotated[bool, _option(DEVICE, "--list-devices", "List the OpenCL devices.")] = False,
    precision: Annotated[Precision, _option(DEVICE, "--precision", "fp16 trades accuracy for speed.")] = Precision.fp32,
    tune: Annotated[bool, _option(DEVICE, "--tune", "Find the fastest kernels, and keep them for later.")] = False,
    no_fallback: Annotated[bool, _option(DEVICE, "--no-fallback", "Make any CPU operator an error.")] = False,
    threads: Annotated[int | None, _option(DEVICE, "--threads N", "Use at most N CPU cores.", min=1)] = None,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Run a .tflite model on an OpenCL device. Without --input, it runs on seeded input."""
    if version:
        return print(f"clrun {__version__}")
    try:
        if list_devices:
            return _list_devices(json)
        if model is None:
            raise ValueError("name a .tflite model to run; --help lists the options")
        with drivers.starting_for(device):
            from cldelegate.analysis import Job
            from cldelegate.cli import values

        job = Job(
            model=model,
            inputs=[values.source(text) for text in inputs or ()],
            normalization=values.normalization(mean, std),
            bgr=bgr,
            shapes=[values.shape(text) for text in shapes or ()],
            signature=signature,
            labels=labels,
            top=top,
            threshold=threshold,
            outputs=outputs or (),
            plan=plan,
            graph=graph,
            profile=profile,
            trace=trace,
            compare=compare,
            runs=runs,
            device=device,
            precision=precision.value,
            tune=tune,
            allow_fallback=not no_fallback,
            threads=threads,
        )
        succeeded = _run(job, json)
    except (ValueError, RuntimeError, MemoryError) as error:
        _complain(str(error) or "out of memory")
        succeeded = False
    raise typer.Exit(0 if succeeded else 1)


def _run(job: "Job", as_json: bool) -> bool:
    from cldelegate.analysis import lines, run

    line_by_line = job.has_folder and not as_json

    def announce(result: "Result") -> None:
        if result.error:
            _complain(result.error)
        elif line_by_line:
            print(lines.result_line(result), flush=True)
        if result.comparison and not result.comparison.matches:
            _complain(f"{', '.join(result.files) or 'the seeded run'} {lines.verdict(result.comparison)}")

    with ProgressBar() as progress:
        report = run(job, progress, announce)
    for warning in report.warnings:
        _complain(f"warning: {warning}")
    if as_json:
        print(report.to_json())
    else:
        from cldelegate.analysis import tables

        tables.show(tables.render(report, results=not line_by_line))
    return report.ok


def _list_devices(as_json: bool) -> None:
    from cldelegate.analysis import devices, report, tables

    found = devices.describe_devices()
    if as_json:
        print(report.to_json(devices=found))
    elif found:
        tables.show(tables.device_table(found))
    if not found:
        print(devices.NO_DEVICE_ADVICE, file=sys.stderr if as_json else sys.stdout)


def _complain(message: str) -> None:
    from cldelegate.media.text import printable

    print(f"clrun: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def main() -> None:
    with tidy_streams():
        app(prog_name="clrun")
