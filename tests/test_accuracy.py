"""The trained sample models on held-out data, through the Interpreter and through clrun."""

import functools
import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from PIL import Image

import cldelegate
from sample_data import DIGITS, MODELS, SEGMENTER, SHAPE_LABELS, UPSCALER, Task, psnr, resize_bicubic

# Just under the figures in models/README.md.
LEAST_SCORE = {"digits": 0.975, "segmenter": 0.85, "upscaler": 26.7}
CORE_OPERATORS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"}
FORMATS = ("f32", "i8")


class Sample:
    """A model file, its held-out data, and what LiteRT makes of them."""

    def __init__(self, task: Task, number_format: str):
        self.task, self.quantized = task, number_format == "i8"
        self.path = MODELS / f"{task.name}_{number_format}.tflite"
        self.examples = task.held_out()
        # The reference kernels define the integer results. For floats the optimized ones serve, and are far quicker.
        resolver = litert.OpResolverType.BUILTIN_REF if self.quantized else litert.OpResolverType.AUTO
        self.litert = litert.Interpreter(str(self.path), experimental_op_resolver_type=resolver)

    @functools.cached_property
    def expected(self):
        return self.outputs_of(self.litert)

    def outputs_of(self, interpreter):
        interpreter.allocate_tensors()
        (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
        inputs, outputs = self.task.normalize(self.examples.images), []
        for example in quantize(inputs, *source["quantization"]) if self.quantized else inputs:
            interpreter.set_tensor(source["index"], example[None])
            interpreter.invoke()
            outputs.append(interpreter.get_tensor(result["index"]))
        return np.concatenate(outputs)

    def score(self, outputs):
        if self.quantized:
            scale, zero_point = self.litert.get_output_details()[0]["quantization"]
            outputs = (outputs.astype(np.float32) - zero_point) * scale
        return self.task.metric(outputs, self.examples.targets)


@dataclass
class Run:
    outputs: np.ndarray
    placement: dict


def quantize(values, scale, zero_point):
    """As QUANTIZE does: a float32 division, with ties away from zero."""
    steps = (values / np.float32(scale)).astype(np.float64)
    return np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zero_point, -128, 127).astype(np.int8)


def clrun(*arguments):
    command = [sys.executable, "-m", "cldelegate", *arguments, "--json", "--runs", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def findings(model, picture):
    (result,) = clrun(MODELS / model, "--input", MODELS / "samples" / picture)["results"]
    (answer,) = result["answers"]
    return {finding["label"]: finding["score"] for finding in answer["findings"]}


def through_interpreter(sample, folder):
    interpreter = cldelegate.Interpreter(sample.path)
    return Run(sample.outputs_of(interpreter), interpreter.plan_summary())


def through_clrun(sample, folder):
    """From a folder of pictures, so the normalization must come from the model's metadata."""
    for index, image in enumerate(sample.examples.images):
        Image.fromarray(image.squeeze()).save(folder / f"{index}.png")
    report = clrun(sample.path, "--input", folder, "--output", folder / "outputs" / "{name}.npy")
    outputs = [np.load(folder / "outputs" / f"{index}.npy") for index in range(len(sample.examples.images))]
    return Run(np.concatenate(outputs), report)


@pytest.fixture(
    scope="module",
    params=[(task, number_format) for task in (DIGITS, SEGMENTER, UPSCALER) for number_format in FORMATS],
    ids=lambda choice: f"{choice[0].name}_{choice[1]}",
)
def sample(request):
    return Sample(*request.param)


@pytest.fixture(scope="module")
def runs(sample, tmp_path_factory):
    """Each face runs a model once, for all the tests of it."""
    return functools.cache(lambda face: face(sample, tmp_path_factory.mktemp(sample.path.stem)))


@pytest.fixture(params=[through_interpreter, through_clrun])
def run(request, runs):
    return runs(request.param)


def test_task_metric(sample, run):
    assert sample.score(run.outputs) >= LEAST_SCORE[sample.task.name]


def test_agrees_with_litert(sample, run):
    if sample.quantized:
        np.testing.assert_array_equal(run.outputs, sample.expected, strict=True)
    else:
        assert (run.outputs.shape, run.outputs.dtype) == (sample.expected.shape, sample.expected.dtype)
        for got, wanted in zip(run.outputs, sample.expected, strict=True):
            assert np.linalg.norm(got - wanted) <= 1e-4 * np.linalg.norm(wanted)


def test_every_operator_runs_on_the_device(run, device):
    assert run.placement["fallback_ops"] == []
    assert run.placement["device"] == device.name
    assert run.placement["launches"] > 0


def test_the_upscaler_is_held_to_more_than_bicubic():
    photos = UPSCALER.held_out()
    bicubic = resize_bicubic(photos.images, photos.targets.shape[1]) / 255
    assert LEAST_SCORE["upscaler"] > psnr(bicubic, photos.targets) + 0.5


@pytest.mark.parametrize("number_format", FORMATS)
def test_the_segmenter_holds_every_core_operator(number_format):
    operators = litert.Interpreter(str(MODELS / f"segmenter_{number_format}.tflite"))._get_ops_details()
    assert {operator["op_name"] for operator in operators} >= CORE_OPERATORS


@pytest.mark.parametrize("number_format", FORMATS)
def test_the_sample_digit_is_read(number_format):
    assert findings(f"digits_{number_format}.tflite", "digit.png")["seven"] > 0.9


@pytest.mark.parametrize("number_format", FORMATS)
def test_the_sample_shapes_are_found(number_format):
    drawn_shares = dict(zip(SHAPE_LABELS, (0.74, 0.10, 0.09, 0.07), strict=True))
    assert findings(f"segmenter_{number_format}.tflite", "shapes.png") == pytest.approx(drawn_shares, abs=0.015)
