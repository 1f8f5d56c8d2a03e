"""The command, run in this process."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib import resources
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import sample_graphs
from builder import Builder, run_litert
from flatbuffers import flexbuffers
from PIL import Image
from typer.testing import CliRunner

import cldelegate
from cldelegate import Interpreter
from cldelegate.analysis import devices, model
from cldelegate.analysis.compare import difference
from cldelegate.cli import app
from cldelegate.graph import Tensor, opaque_type
from cldelegate.session.subgraph import Subgraph

ROOT = Path(__file__).parents[1]
DIGITS, DIGIT = "models/digits_i8.tflite", "models/samples/digit.png"
FLOAT_DIGITS = "models/digits_f32.tflite"
SCHEMA = json.loads((resources.files("cldelegate.schema") / "report.schema.json").read_text())
MARKUP = '[bold]a"b\\N&lt;[/x]\x1b[2J'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)


def clrun(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def closed(schema):
    """The schema leaves room for later fields; the tests insist that it describes all of today's."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | strict


def report(line, status=0):
    document = json.loads(clrun(f"{line} --json", status).stdout)
    jsonschema.validate(document, SCHEMA)
    kind = "devices" if "devices" in document else "run"
    body = {key: value for key, value in document.items() if key not in SCHEMA["properties"]}
    jsonschema.validate(body, {"$defs": closed(SCHEMA["$defs"]), "$ref": f"#/$defs/{kind}"})
    return document


def findings(line):
    return report(line)["results"][0]["answers"][0]["findings"]


def save(builder, outputs, signature=None):
    Path("m.tflite").write_bytes(builder.model(outputs, signature))


def subtraction():
    builder = Builder()
    a, b = (builder.input((1, 3), name=name, signature=(-1, 3)) for name in "ab")
    save(builder, builder.op("SUB", [a, b]), "subtract")


def detector(name="boxes"):
    """Finds class 1 in the middle of the picture, and less surely class 0 at its top left."""
    builder = Builder()
    image = builder.input((1, 2, 3, 3), np.uint8, (1 / 255, 0), name=name)
    dark = builder.op("MUL", [builder.op("MEAN", [builder.op("DEQUANTIZE", [image], dtype="f4"), [1, 2, 3]]), 0.0])
    boxes = builder.op("ADD", [dark, np.zeros((1, 2, 4), np.float32)])
    scores = builder.op("ADD", [dark, np.float32([[[0, 0, 0.9], [0, 0.4, 0]]])])
    options = dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 1.0) | {
        "max_detections": 3,
        "max_classes_per_detection": 1,
        "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.5,
        "num_classes": 2,
    }
    anchors = np.float32([[0.5, 0.5, 0.5, 0.25], [0.1, 0.1, 0.2, 0.2]])
    custom_options = bytes(flexbuffers.Dumps(options))
    operands = [boxes, scores, anchors]
    save(builder, builder.op("TFLite_Detection_PostProcess", operands, (), outputs=4, custom_options=custom_options))


def test_a_model_alone_shows_device_placement_latency_and_outputs(device):
    text = clrun(DIGITS).stdout
    assert all(word in text for word in (device.name, "Placement", "median", "seeded", "int8 1x10"))


def test_scores_are_dequantized_and_named_from_the_metadata():
    found = findings(f"{DIGITS} --input {DIGIT} --top 10 --output out.npz")
    (stored,) = np.load("out.npz").values()
    assert stored.dtype == np.int8
    assert [finding["score"] for finding in found] == sorted((stored[0] + 128.0) / 256, reverse=True)
    assert found[0]["index"] == stored.argmax()
    assert found[0]["label"]


def test_a_model_whose_own_labels_do_not_fit_runs_without_them():
    shutil.copyfile(DIGITS, "m.tflite")
    with zipfile.ZipFile("m.tflite", "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr(archive.namelist()[0], "one\ntwo")
    document = report(f"m.tflite -i {DIGIT}")
    assert "names 2 classes, but the model has 10" in document["warnings"][0]
    assert document["results"][0]["answers"][0]["findings"][0]["label"] is None


def test_inputs_go_by_name_position_or_archive():
    subtraction()
    np.save("five.npy", np.full((2, 3), 5))
    np.savez("both.npz", b=np.ones((2, 3)), a=np.full((2, 3), 5))
    Path("a=1.txt").write_text("1 1 1\n1 1 1")
    for inputs in ("-i b=a=1.txt -i five.npy", "-i five.npy -i a=1.txt", "-i both.npz --signature subtract"):
        clrun(f"m.tflite {inputs} --output out.npy")
        assert np.load("out.npy").tolist() == [[4, 4, 4]] * 2


def test_shape_and_runs():
    subtraction()
    document = report("m.tflite --shape b=4x3 --runs 7")
    assert document["results"][0]["outputs"][0]["shape"] == [4, 3]
    latency = document["latency"]
    assert latency["runs"] == 7
    assert 0 < latency["minimum_ms"] <= latency["median_ms"] <= latency["p90_ms"] <= latency["p99_ms"]


def test_detections_are_named_and_drawn():
    detector()
    Image.new("RGB", (200, 100)).save("photo.png")
    Path("labels.txt").write_text("???\ncat\ndog\n")
    dog, cat = findings("m.tflite -i photo.png --labels labels.txt --threshold 0.3 --output boxes.png --compare")
    assert (dog["label"], dog["box"], cat["label"]) == ("dog", [0.375, 0.25, 0.625, 0.75], "cat")
    drawn = np.asarray(Image.open("boxes.png")).any(axis=2)
    assert drawn[70, 75] and not drawn[70, 100]
    assert [len(findings(f"m.tflite {options}")) for options in ("", "--top 3")] == [1, 2]


def test_a_mask_of_class_numbers_checks_its_labels():
    builder = Builder()
    save(builder, builder.op("ARG_MAX", [builder.input((1, 4, 4, 3), np.uint8, (1, 0)), 3], dtype="i4", output_type=2))
    Image.new("RGB", (9, 9), "blue").save("photo.png")
    Path("labels.txt").write_text("red\ngreen\nblue")
    assert [(f["label"], f["score"]) for f in findings("m.tflite -i photo.png -l labels.txt")] == [("blue", 1)]
    Path("labels.txt").write_text("green\nblue")
    assert "names 2 classes, but the model has 3" in clrun("m.tflite -l labels.txt", 1).stderr


@pytest.mark.parametrize(
    "scaling", ["--mean 0 --std 255", "--mean 127.5 --std 127.5", "--mean 120,110,100 --std 58 --bgr"]
)
@pytest.mark.parametrize("shape", [(1, 6, 8, 3), (1, 3, 6, 8), (6, 8, 3)])
def test_an_image_output_is_scaled_like_the_input(scaling, shape):
    builder = Builder()
    save(builder, builder.op("MUL", [builder.input(shape), 1.0]))
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).save("photo.png")
    clrun(f"m.tflite -i photo.png {scaling} -o out.png --device litert")
    np.testing.assert_array_equal(Image.open("out.png"), pixels)


def test_a_folder_goes_on_past_a_bad_file():
    Path("in").mkdir()
    for name in ("a.png", "c.png", "c.BMP", ".hidden.png"):
        Image.open(DIGIT).save(f"in/{name}")
    Path("in/b.png").write_bytes(Path(DIGIT).read_bytes()[:60])
    result = clrun(f"{DIGITS} -i in -o out/r.npz", 1)
    assert re.fullmatch(r"clrun: in/b.png: .*\n", result.stderr)
    assert "3 ran, 1 failed" in result.stdout
    assert sorted(path.name for path in Path("out").iterdir()) == ["r-a.npz", "r-c.BMP.npz", "r-c.png.npz"]
    assert [bool(result["error"]) for result in report(f"{DIGITS} -i in", 1)["results"]] == [False, True, False, False]


def test_each_file_meets_the_first_state():
    builder = Builder()
    (handle,) = builder.op(
        "VAR_HANDLE", [], outputs=[Tensor((), opaque_type("RESOURCE"))], container="", shared_name="sum"
    )
    start = Builder()
    (first,) = start.op("VAR_HANDLE", [], outputs=[Tensor((), handle.dtype)], container="", shared_name="sum")
    start.op("ASSIGN_VARIABLE", [first, [0.0]], outputs=0)
    builder.op("CALL_ONCE", [], outputs=0, init_subgraph_index=start.graph([]))
    total = builder.op("ADD", [builder.op("READ_VARIABLE", [handle], (1,), np.float32), builder.input((1,))])
    builder.op("ASSIGN_VARIABLE", [handle, total], outputs=0)
    save(builder, total)
    Path("in").mkdir()
    for number in (1, 2, 3):
        Path(f"in/{number}.txt").write_text(str(number))
    assert [result["outputs"][0]["first"] for result in report("m.tflite -i in --compare")["results"]] == [
        [1],
        [2],
        [3],
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent.tflite", "absent.tflite: No such file"),
        (DIGIT, "digit.png: "),
        (f"{DIGITS} -i absent.png", "absent.png: No such file"),
        (f"{DIGITS} -i nameless={DIGIT}", "no input 'nameless'"),
        (f"{DIGITS} -i {DIGIT} -i {DIGIT}", "no input is left"),
        (f"{DIGITS} -i {DIGIT} --mean 1", "--mean and --std"),
        (f"{DIGITS} --shape big", "--shape takes"),
        (f"{DIGITS} --signature absent", "no signature 'absent'"),
        (f"{DIGITS} --device absent", "no OpenCL device matches"),
        (f"{DIGITS} --device litert --no-fallback", "CONV_2D"),
        (f"{DIGITS} -o out.npz -o out.png", "no output .* is an image"),
        (f"{DIGITS} -o out.doc", "must end in .npz"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(line, cause):
    result = clrun(f"{line} --json", 1)
    assert re.fullmatch(f"clrun: .*{cause}.*\n", result.stderr)
    assert not result.stdout
    assert [path.name for path in Path().iterdir()] == ["models"]


def test_an_input_is_never_overwritten():
    Image.open(DIGIT).save("photo.png")
    Path("link.png").symlink_to("photo.png")
    before = Path("photo.png").read_bytes()
    for option in ("-o photo.png", "-o link.png", "--graph ./photo.png", "--trace photo.png"):
        assert "is an input" in clrun(f"models/segmenter_i8.tflite -i photo.png {option}", 1).stderr
    assert Path("photo.png").read_bytes() == before


def test_names_stay_text():
    detector(name=MARKUP)
    Path("labels.txt").write_text(f"{MARKUP}\n{MARKUP}")
    text = clrun("m.tflite -l labels.txt --top 2 --graph plan.dot").stdout
    assert text.count(MARKUP.replace("\x1b", "\\x1b")) == 3
    assert r'label="[bold]a\"b\\N&amp;lt;[/x]\\x1b[2J' in Path("plan.dot").read_text()


def test_the_plan_gives_the_reason_for_each_cpu_operator():
    detector()
    last = report("m.tflite --plan")["plan"]["partitions"][-1]
    operator = last["operators"][-1]
    assert (last["place"], operator["name"]) == ("cpu", "TFLite_Detection_PostProcess")
    assert operator["reason"] in clrun("m.tflite --plan").stdout
    assert operator["reason"] in clrun("m.tflite --no-fallback", 1).stderr


def test_plan_profile_and_trace_tell_of_the_same_workloads(device):
    document = report(f"{DIGITS} --plan --trace trace.json --no-fallback")
    (partition,) = document["plan"]["partitions"]
    planned = [workload["operators"] for launch in partition["launches"] for workload in launch]
    times = [timing["microseconds"] for timing in document["profile"]]
    assert times == sorted(times, reverse=True) and times[0] > 0
    spans = [event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert sorted(span["name"].split(" + ") for span in spans if "CONV" in span["name"]) == sorted(
        operators for operators in planned if "CONV" in str(operators)
    )
    assert document["plan"]["weight_bytes"] > 0


def test_compare_holds_a_quantized_model_to_exactness():
    document = report(f"{DIGITS} --compare --runs 2")
    comparison = document["results"][0]["comparison"]
    assert (comparison["contract"], comparison["outputs"][0]["limit"], comparison["matches"]) == ("quantized", 0, True)
    assert document["baseline"]["latency"]["runs"] == 2


def test_compare_holds_a_hybrid_model_to_its_float_weights():
    builder = Builder()
    weights = builder.random((8, 16), np.int8, (0.01, 0))
    save(builder, builder.op("FULLY_CONNECTED", [builder.input((1, 16)), weights, None]))
    comparison = report("m.tflite --compare -o out.npy")["results"][0]["comparison"]
    assert comparison["contract"] == "hybrid" and comparison["outputs"][0]["error"] < 1e-6
    seeded = np.random.default_rng(0).random((1, 16)).astype(np.float32)
    assert difference("", np.load("out.npy"), *run_litert(Path("m.tflite").read_bytes(), [seeded]), 1e-4).departs


def test_compare_holds_blockwise_weights_to_their_float_values():
    Path("m.tflite").write_bytes(sample_graphs.blockwise_weights(dense=True))
    comparison = report("m.tflite --compare")["results"][0]["comparison"]
    assert comparison["contract"] == "hybrid" and comparison["outputs"][0]["error"] < 1e-6


def test_compare_names_the_first_tensor_that_departs(monkeypatch):
    builder = Builder()
    squashed = builder.op("TANH", [builder.op("ABS", [builder.input((1, 8))])])
    last = builder.op("NEG", [squashed])
    save(builder, last)
    right = Subgraph.get_tensor

    def wrong(subgraph, index):
        spoiled = subgraph.details(index)["name"] in (squashed.name, last.name)
        return right(subgraph, index) * np.float32(1.001 if spoiled else 1)

    monkeypatch.setattr(Subgraph, "get_tensor", wrong)
    departure = report("m.tflite --compare", 1)["results"][0]["comparison"]["first_departure"]
    assert departure["operator"] == "TANH (operator 1)"
    assert departure["error"] == pytest.approx(1e-3, rel=0.01)
    assert squashed.name in clrun("m.tflite --compare", 1).stderr


def test_nan_matches_only_nan():
    special = np.float32([np.nan, np.inf, 1])
    assert not difference("", special, special, 0).departs
    assert difference("", special, np.float32([1, np.inf, 1]), 0.5).departs
    assert difference("", np.float32([np.nan, 1, 1]), special, 0.5).departs


def test_device_options_reach_the_interpreter(monkeypatch):
    given = {}
    monkeypatch.setattr(model, "Interpreter", lambda **options: given.update(options) or Interpreter(**options))
    clrun(f"{DIGITS} --device litert --tune --precision fp16 --threads 1")
    assert [given[name] for name in ("device", "tune", "precision", "num_threads")] == ["litert", True, "fp16", 1]


def test_a_stored_report_of_version_1_stays_valid():
    jsonschema.validate(json.loads((ROOT / "tests/data/report_v1.json").read_text()), SCHEMA)


def test_json_has_no_nan():
    subtraction()
    Path("a.txt").write_text("inf nan 1")
    assert report("m.tflite -i a.txt -i a.txt")["results"][0]["outputs"][0]["first"] == [None, None, 0]


def test_devices_are_listed_or_advised(device, monkeypatch):
    assert [found["name"] for found in report("--list-devices")["devices"] if found["default"]] == [device.name]
    monkeypatch.setattr(devices, "list_devices", list)
    assert ".[cpu]" in clrun("--list-devices").stdout


def test_a_run_imports_only_what_it_needs_and_hides_the_log_of_litert():
    command = [sys.executable, "-X", "importtime", "-m", "cldelegate", FLOAT_DIGITS, "--json", "--device", "litert"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.findall(r"\| +(PIL|soundfile|rich)\b", imports)
    assert "XNNPACK" not in imports
    assert clrun("--version").stdout == f"clrun {cldelegate.__version__}\n"


MANUAL = (ROOT / "docs/clrun.md").read_text()


@pytest.mark.parametrize("command", re.findall(r"^clrun ([^#\n]*)", MANUAL, re.MULTILINE))
def test_the_commands_of_the_manual(command, cpu_device):
    assert clrun(command).stdout


def test_the_program_of_the_manual(capsys):
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], {})
    assert "matches LiteRT" in capsys.readouterr().out
