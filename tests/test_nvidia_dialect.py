"""No CPU can run NVIDIA's primitives, but Clang can compile them. A fault would cost users the fast kernels."""

import os
import subprocess
from pathlib import Path

import pytest
from kernel_models import MODELS, Case
from layers import FORMATS
from operator_cases import CASES
from operator_maker import Maker, side_by_side
from targets import plan_for

from cldelegate.codegen.target import KIB, DeviceFacts, choose_target

H200 = choose_target(
    DeviceFacts("H200", "NVIDIA", "gpu", "CUDA", 132, 1024, 48 * KIB, 2**34, 2**37, 1, compute_capability=(9, 0))
)
OPTIONS = "-x cl -cl-std=CL1.2 -w -target nvptx64-nvidia-nvcl -march=sm_80 -fsyntax-only -"


@pytest.fixture(scope="module")
def clang():
    """PoCL brings one, with its version in its name."""
    found = max(Path("/usr/bin").glob("clang-[0-9]*"), default=None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)("Clang is not installed")


def assert_compiles(clang, plan):
    assert "__asm__" in plan.source
    for source in plan.sources:
        result = subprocess.run([clang, *OPTIONS.split()], input=source, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("format", [*FORMATS, "fp16"])
def test_every_shape_of_kernel_compiles(clang, format):
    for model in MODELS:
        assert_compiles(clang, Case(model, format).plan(H200))


def test_every_operator_compiles(clang):
    model, _ = side_by_side([Maker(case, seed=0) for case in CASES])
    assert_compiles(clang, plan_for(model, H200))
