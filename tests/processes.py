"""Runs pieces of Python in processes of their own."""

import os
import subprocess
import sys
import textwrap

PATIENCE = 240  # seconds after which a process counts as hung
# `answer` needs no reader or planner, so that tests can see what a start imports.
PRELUDE = """
import os, sys
import numpy as np
import cldelegate

def answer(interpreter):
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]
    interpreter.set_tensor(source["index"], np.ones(source["shape"], source["dtype"]))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

def load(**options):
    return cldelegate.Interpreter(os.environ["MODEL"], **options)

def check():
    got, wanted = answer(load(allow_fallback=False)), answer(load(device="litert"))
    assert np.abs(got - wanted).max() < 1e-4 * np.abs(wanted).max()
"""


def start(code, model_path, **environment):
    """A variable that is None is left out."""
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MODEL": model_path} | environment
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The output of a process that must end well, and with no traceback."""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return output.strip()


def run(code, model_path, **environment):
    return finish(start(code, model_path, **environment))
