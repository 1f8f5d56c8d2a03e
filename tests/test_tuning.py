"""The tuner and its file. Made-up clocks decide who wins, so that no test depends on speed."""

import json
import shutil
from pathlib import Path

import jsonschema
import processes
import pytest
import small_models as models
from builder import run_interpreter, run_litert
from small_models import assert_right, values

from cldelegate import Interpreter
from cldelegate.codegen.target import FAMILIES, Target
from cldelegate.runtime import programs, tuning_file
from cldelegate.session import tuner

HERE = Path(__file__).parent
SCHEMA = json.loads((HERE.parent / "schema/tuning.schema.json").read_text())
MODEL, SHAPE = models.convolutions(size=12), (1, 12, 12, 3)
TARGET = FAMILIES["generic"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLDELEGATE_TUNING", str(tmp_path / "tuning"))
    monkeypatch.setattr(tuner, "RANKS", 3)
    (tmp_path / "tuning").mkdir()
    return tmp_path / "tuning"


@pytest.fixture
def trials(monkeypatch):
    """The choices of each trial. The second trial is the fastest, and so is the whole run with its choices."""
    seen = []

    def time_workloads(executable):
        seen.append(choices_in(executable.plan))
        return {key: 1.0 if len(seen) == 2 else 2.0 for key in seen[-1]}

    monkeypatch.setattr(tuner, "time_workloads", time_workloads)
    monkeypatch.setattr(tuner, "time_runs", lambda _: [2.0, 1.0])
    return seen


def choices_in(plan):
    launches = (launch for step in plan.steps for launch in getattr(step, "launches", ()))
    return {workload.signature: workload.choice for launch in launches for workload in launch.workloads}


def start(device, **options):
    """The choices that a new interpreter runs with, once it has given the right answer."""
    interpreter = Interpreter(model_content=MODEL, device=device, allow_fallback=False, **options)
    assert_right(interpreter, MODEL, SHAPE)
    return choices_in(interpreter.plan)


def stored(device):
    return json.loads(tuning_file.path_for(device).read_text())


def test_tuning_by_the_real_clock_writes_a_valid_file(any_device):
    chosen = start(any_device, tune=True)
    jsonschema.validate(stored(any_device), SCHEMA)
    assert tuning_file.load(any_device, any_device.target).keys() == chosen.keys()
    assert start(any_device) == chosen


def test_later_runs_use_the_winners_and_tune_no_more(any_device, trials, folder):
    default = start(any_device)
    assert not trials and not list(folder.iterdir())
    assert start(any_device, tune=True) == trials[1] != default
    count = len(trials)
    assert start(any_device) == start(any_device, tune=True) == trials[1]
    assert len(trials) == count
    profiled = Interpreter(model_content=MODEL, device=any_device).profile(1)
    assert {workload.signature: workload.choice for workload, _ in profiled} == trials[1]


def test_winners_that_slow_the_whole_run_are_dropped(device, trials, monkeypatch):
    monkeypatch.setattr(tuner, "time_runs", lambda _: [1.0, 1.1])
    assert start(device, tune=True) == start(device) == trials[0]


def test_a_candidate_that_does_not_build_is_passed_over(device, trials, monkeypatch):
    build, sources = programs.build, []

    def refuse_the_second(device, source):
        sources.append(source)
        return build(device, "nonsense" if len(sources) == 2 else source)

    monkeypatch.setattr(programs, "build", refuse_the_second)
    assert start(device, tune=True) == trials[1]
    assert sources.count(sources[1]) == 1


def test_a_choice_that_is_no_longer_offered_is_ignored_and_tuned_again(device, trials):
    default = start(device)
    tuning_file.save(device, device.target, dict.fromkeys(default, "from=another release"))
    assert start(device) == default
    assert start(device, tune=True) == trials[1]


def test_tuning_leaves_variables_alone(device):
    def totals(**options):
        add = Interpreter(model_content=models.accumulator(), **options).get_signature_runner("add")
        return [add(x=values((rows, 16)))["y"] for rows in (2, 5)]

    for got, wanted in zip(totals(device=device, tune=True), totals(device="litert"), strict=True):
        assert got == pytest.approx(wanted, rel=1e-4, abs=1e-4)


def test_a_model_that_litert_runs_in_part_or_whole(device):
    model, inputs = models.recurrent(), [values((1, 3))]
    for where in (device, "litert"):
        [result] = run_interpreter(Interpreter(model_content=model, device=where, tune=True), inputs)
        assert result == pytest.approx(run_litert(model, inputs)[0], rel=1e-4, abs=1e-5)


def test_a_version_1_file_opens(device):
    example = HERE / "data/tuning_v1.json"
    jsonschema.validate(json.loads(example.read_text()), SCHEMA)
    shutil.copy(example, tuning_file.path_for(device))
    [(signature, choice)] = tuner.with_winners(device, Target("cpu", compute_units=2, group_size=1)).choices
    assert signature.startswith("vector float32") and choice.startswith("rows=7 blocks=2")
    assert not tuner.with_winners(device, Target("cpu", compute_units=8, group_size=1)).choices


def test_saving_keeps_what_it_does_not_know(device):
    section = tuning_file.section_for(TARGET)
    winners = {section: {"old": "a=1", "odd": [1]}, "elsewhere": {"x": None}}
    tuning_file.path_for(device).write_text(json.dumps({"version": 1, "remark": "mine", "winners": winners}))
    tuning_file.save(device, TARGET, {"new": "b=2"})
    winners[section]["new"] = "b=2"
    assert (stored(device)["remark"], stored(device)["winners"]) == ("mine", winners)
    assert tuning_file.load(device, TARGET) == {"old": "a=1", "new": "b=2"}


@pytest.mark.parametrize("content", [b"", b'{"version": 1, "win', b"\xff\xfe\xfd", b"[]", b'{"version": 1}'])
def test_a_damaged_file_is_named_and_set_aside(device, trials, folder, capfd, content):
    path = tuning_file.path_for(device)
    path.write_bytes(content)
    start(device)
    assert str(path) in capfd.readouterr().err and path.read_bytes() == content
    assert start(device, tune=True) == start(device) == trials[1]
    [aside] = folder.glob("*.damaged-*")
    assert aside.read_bytes() == content and str(aside) in capfd.readouterr().err


def test_a_newer_file_is_left_as_it_is(device, trials, capfd):
    tuning_file.path_for(device).write_text('{"version": 2}')
    assert start(device, tune=True) == trials[1]
    assert stored(device) == {"version": 2} and "newer cldelegate" in capfd.readouterr().err


def test_a_folder_that_cannot_be_written(device, trials, folder, capfd):
    folder.rmdir()
    folder.touch()
    assert start(device, tune=True) == trials[1]
    assert "cannot keep" in capfd.readouterr().err


def test_a_failed_write_leaves_the_old_file(device, monkeypatch, capfd):
    def full_disk(_):
        raise OSError("No space left on device")

    tuning_file.save(device, TARGET, {"old": "a=1"})
    monkeypatch.setattr("os.fsync", full_disk)
    tuning_file.save(device, TARGET, {"new": "b=2"})
    assert tuning_file.load(device, TARGET) == {"old": "a=1"} and "No space" in capfd.readouterr().err


def test_processes_that_save_together_lose_nothing(device, model_path):
    work = """
        from cldelegate.runtime import devices, tuning_file
        device = devices.select_device()
        for number in range(40):
            tuning_file.save(device, device.target, {f"{os.getpid()} {number}": None})
            assert len(tuning_file.load(device, device.target)) > number
    """
    for process in [processes.start(work, model_path) for _ in range(3)]:
        processes.finish(process)
    assert len(tuning_file.load(device, device.target)) == 120
