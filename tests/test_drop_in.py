"""The same small programs run on LiteRT and on cldelegate, and must return and raise the same.

A program yields calls. Each is made at once, and its result or its kind of error is recorded.
"""

# ruff: noqa: B023
import inspect
from pathlib import Path

import numpy as np
import pytest
import small_models as models
from ai_edge_litert import interpreter as litert
from small_models import values

from cldelegate import interpreter as ours

PROGRAMS = []
IMAGE = (1, 8, 8, 3)


def program(function):
    PROGRAMS.append(function)
    return function


def load(api, model, allocate=True, **options):
    """LiteRT's XNNPACK delegate would round integers its own way, and add tensors and operators of its own."""
    exact = api.OpResolverType.BUILTIN_REF if api is litert else api.OpResolverType.AUTO
    interpreter = api.Interpreter(model_content=model, experimental_op_resolver_type=exact, **options)
    if allocate:
        interpreter.allocate_tensors()
    return interpreter


def output(interpreter):
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def answer(interpreter, value):
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], value)
    interpreter.invoke()
    return output(interpreter)


@program
def construction(api):
    model, path = models.convolutions(), Path(__file__).parents[1] / "models/digits_f32.tflite"
    for arguments in [
        {},
        {"model_content": b""},
        {"model_path": path},
        {"model_path": str(path)},
        {"model_path": str(path), "model_content": model},
        {"model_path": "missing.tflite"},
        {"model_path": str(path.parent)},
        {"model_path": __file__},
        {"model_content": b"<html>not a model</html>"},
        {"model_content": bytearray(model)},
        {"model_content": model, "experimental_op_resolver_type": 1},
        {"model_content": model, "no_such_option": 1},
        *({"model_content": model, "num_threads": count} for count in (None, 2, 0, -1, 1.5, "2")),
    ]:
        yield lambda: api.Interpreter(**arguments).num_subgraphs()
    yield lambda: api.Interpreter(None, model, [], 1, api.OpResolverType.BUILTIN, *[False] * 6).get_signature_list()
    yield lambda: api.InterpreterWithCustomOps([], model_content=model).get_input_details()
    yield lambda: api.load_delegate("no_such_library.so")
    yield lambda: list(inspect.signature(api.Interpreter).parameters)[:11]


@program
def details(api):
    for model in models.convolutions(), models.quantized(), models.two_inputs():
        for compress in False, True:
            interpreter = load(api, model, False, experimental_compress_quantization_zero_points=compress)
            yield lambda: interpreter.experimental_compress_quantization_zero_points
            yield interpreter.get_tensor_details
            yield interpreter._get_ops_details
            for _ in range(2):
                yield interpreter.get_input_details
                yield interpreter.get_output_details
                yield interpreter.get_signature_list
                yield interpreter.allocate_tensors
    yield lambda: interpreter.get_tensor_details(1)
    yield lambda: interpreter.get_tensor_details(-1)


@program
def before_allocation(api):
    interpreter = load(api, models.convolutions(), allocate=False)
    yield interpreter.invoke
    yield lambda: interpreter.set_tensor(0, values(IMAGE))
    yield lambda: interpreter.get_tensor(0)
    yield lambda: interpreter.get_tensor(1)
    yield lambda: output(interpreter)
    yield interpreter.tensor(0)
    yield interpreter.reset_all_variables


@program
def setting_and_getting(api):
    interpreter, image = load(api, models.convolutions()), values(IMAGE)
    for value in [
        image,
        image[:, ::-1],
        np.asfortranarray(image),
        np.broadcast_to(np.float32(1), IMAGE),
        list(image),
        image.tolist(),
        image.astype(np.float64),
        image.astype(np.int32),
        image[0],
        image[:, :4],
        np.float32(1),
        None,
    ]:
        yield lambda: answer(interpreter, value)
    for index in 0, np.int64(0), np.int32(1), -1, 1000, "0", None:
        yield lambda: interpreter.get_tensor(index)
    for index in np.int32(0), -1, 1000, "0":
        yield lambda: interpreter.set_tensor(index, image)
    yield lambda: interpreter.get_tensor(0, 1)
    yield lambda: interpreter.get_tensor(tensor_index=1, subgraph_index=0)
    yield lambda: answer(load(api, models.quantized()), (values((1, 6, 6, 4)) * 40).astype(np.int8))


@program
def copies(api):
    interpreter, image = load(api, models.convolutions(160)), values((1, 160, 160, 3))
    interpreter.set_tensor(0, image)
    image[:] = 0
    yield interpreter.invoke
    first = output(interpreter)
    yield lambda: (first.flags.writeable, first.flags.c_contiguous, np.shares_memory(first, output(interpreter)))
    yield lambda: answer(interpreter, image)
    yield lambda: first


@program
def views(api):
    interpreter = load(api, models.convolutions())
    image, result = interpreter.tensor(0), interpreter.tensor(interpreter.get_output_details()[0]["index"])
    for seed in range(2):
        image()[...] = values(IMAGE, seed)
        yield interpreter.invoke
        yield lambda: result().copy()
    corner = image()[0, 0]
    yield interpreter.invoke
    yield interpreter.allocate_tensors
    yield lambda: interpreter.resize_tensor_input(0, (2, 8, 8, 3))
    yield lambda: interpreter.set_tensor(0, values(IMAGE))
    corner[:] = 9
    yield lambda: interpreter.get_tensor(0)
    del corner
    yield interpreter.invoke
    yield lambda: output(interpreter)
    yield interpreter.tensor(1000)


@program
def resizing(api):
    interpreter = load(api, models.convolutions())
    for shape, strict in [
        (IMAGE, False),
        ((2, 5, 7, 3), True),
        (np.array([1, 9, 9, 3], np.int64), False),
        ((1, 8, 8, 4), True),
        ((8, 8, 3), True),
        ([[1, 8], [8, 3]], False),
        (IMAGE, True),
    ]:
        yield lambda: interpreter.resize_tensor_input(0, shape, strict=strict)
        yield interpreter.get_input_details
        yield interpreter.get_output_details
        yield interpreter.invoke
        yield interpreter.allocate_tensors
        yield interpreter.get_output_details
        yield lambda: [details["shape"] for details in interpreter.get_tensor_details()[:7]]
        yield lambda: answer(interpreter, values(interpreter.get_input_details()[0]["shape"]))
    yield lambda: interpreter.resize_tensor_input(1000, IMAGE)


@program
def a_failed_resize(api):
    interpreter = load(api, models.two_inputs())
    for shape in (2, 4), (5, 2, 3), (1, 3):
        yield lambda: interpreter.resize_tensor_input(0, shape)
        yield interpreter.allocate_tensors
        yield interpreter.get_input_details
        yield interpreter.invoke
    interpreter.set_tensor(1, values((2, 3)))
    yield lambda: answer(interpreter, values((1, 3)))


@program
def signatures(api):
    interpreter, x = load(api, models.two_inputs(), allocate=False), values((2, 3))
    yield lambda: interpreter.get_signature_runner("other")
    yield lambda: load(api, models.quantized()).get_signature_runner()
    yield lambda: load(api, models.accumulator()).get_signature_runner()
    yield api.SignatureRunner
    runner = interpreter.get_signature_runner()
    for arrays in [
        {"a": x, "z": x + 1},
        {"a": x[:1], "z": values((4, 1))},
        {"a": x},
        {"a": x, "b": x},
        {"a": x, "z": x.tolist()},
        {"a": x, "z": x.astype(np.float64)},
        {"a": x, "z": x.T},
        {"z": x, "a": x},
    ]:
        yield lambda: runner(**arrays)
    yield runner.get_input_details
    yield runner.get_output_details


@program
def shared_variables(api):
    interpreter = load(api, models.accumulator(), allocate=False)
    add, peek = map(interpreter.get_signature_runner, ["add", "peek"])
    for step, rows in enumerate([2, 2, 5, 2]):
        yield lambda: peek(x=values((rows + 1, 16), step))
        yield lambda: add(x=values((rows, 16), step))
    yield interpreter.reset_all_variables
    yield lambda: peek(x=values((2, 16)))


@program
def recurrent_state(api):
    interpreter, x = load(api, models.recurrent()), values((1, 3))

    def allocate_anew():
        interpreter.resize_tensor_input(0, (2, 3))
        interpreter.resize_tensor_input(0, (1, 3))
        interpreter.allocate_tensors()

    for between in interpreter.allocate_tensors, interpreter.reset_all_variables, allocate_anew, list:
        yield lambda: answer(interpreter, x)
        yield lambda: answer(interpreter, x)
        yield between


@program
def dynamic_shapes(api):
    interpreter = load(api, models.dynamic_output())
    for x in values(6), np.ones(6, np.float32):
        yield lambda: answer(interpreter, x)
        yield lambda: interpreter.get_output_details()[0]["shape"]


@program
def every_tensor(api):
    interpreter = load(api, models.convolutions(), experimental_preserve_all_tensors=True)
    answer(interpreter, values(IMAGE))
    for index in range(7):
        yield lambda: interpreter.get_tensor(index)


@program
def an_unknown_operator(api):
    interpreter = load(api, models.unknown_operator(), allocate=False)
    yield interpreter.get_input_details
    yield interpreter.allocate_tensors


def outcomes(calls):
    for call in calls:
        line = calls.gi_frame.f_lineno
        try:
            yield line, call()
        except Exception as error:
            yield line, type(error)


def assert_same(got, wanted, where):
    assert type(got) is type(wanted), f"{where}: {got!r} is not {wanted!r}"
    if isinstance(wanted, dict):
        assert list(got) == list(wanted), where
        for key in wanted:
            assert_same(got[key], wanted[key], f"{where}, {key}")
    elif isinstance(wanted, list | tuple):
        assert len(got) == len(wanted), where
        for position, pair in enumerate(zip(got, wanted, strict=True)):
            assert_same(*pair, f"{where}, {position}")
    elif isinstance(wanted, np.ndarray):
        tolerance = 1e-5 * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, err_msg=where, strict=True)
    else:
        assert got == wanted, where


@pytest.mark.filterwarnings("ignore:.*Delegate.__del__")  # LiteRT's own, after a failed load
@pytest.mark.parametrize("place", ["device", "litert"])
@pytest.mark.parametrize("run", PROGRAMS, ids=lambda function: function.__name__)
def test_programs_cannot_tell_the_difference(run, place, device, monkeypatch):
    if place == "litert":
        monkeypatch.setenv("CLDELEGATE_DEVICE", "litert")
    pairs = zip(outcomes(run(ours)), outcomes(run(litert)), strict=True)
    for step, ((line, got), (_, wanted)) in enumerate(pairs):
        assert_same(got, wanted, f"call {step}, line {line}")


def test_every_public_name_of_litert_is_there():
    for name in "Interpreter", "InterpreterWithCustomOps", "SignatureRunner":
        theirs, mine = getattr(litert, name), getattr(ours, name)
        for member, method in inspect.getmembers(theirs, inspect.isfunction):
            if not member.startswith("_"):
                assert list(inspect.signature(getattr(mine, member)).parameters) == list(
                    inspect.signature(method).parameters
                )
