"""Finds out how a CPU's OpenCL compiler can be made to use the 8-bit dot instruction of x86, VNNI.

PoCL takes it as inline assembly. Intel's runtime takes only a call of LLVM's intrinsic, and aborts the process where
its version wants another signature. So that is tried in a process of its own, once for each driver.
"""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from cldelegate.codegen.target import VNNI_ASSEMBLY, VNNI_INTRINSIC, X86
from cldelegate.runtime import cache

if TYPE_CHECKING:
    from cldelegate.runtime.devices import Device


def x86_dialect(device: Device) -> str:
    facts = device.facts
    has_wide_form = "AVX512VNNI" in facts.instruction_sets
    if "Intel" not in facts.platform:
        return VNNI_ASSEMBLY if has_wide_form and facts.float_vector_width == 16 else X86
    entry = cache.entry_name("vnni", device.driver, facts.float_vector_width)
    if (answer := cache.load(entry)) is None:
        works = (has_wide_form or _has_narrow_form()) and _builds(device)
        cache.store(entry, b"yes" if works else b"no")
    else:
        works = bytes(answer) == b"yes"
    return VNNI_INTRINSIC if works else X86


def _has_narrow_form() -> bool:
    """Some CPUs without AVX-512 have it too, which NumPy does not tell."""
    with contextlib.suppress(OSError):
        return "avx_vnni" in Path("/proc/cpuinfo").read_text()
    return False


def _builds(device: Device) -> bool:
    from cldelegate.codegen.templates import called_functions
    from cldelegate.runtime.compilers import Helper

    widths = [width for width in (4, 8, 16) if width <= device.facts.float_vector_width]
    kernel = "kernel void trial$(global int$* x, global uint$* y) { *x = multiply_uint8_to_int$(*x, y[0], y[1]); }"
    source = "".join(kernel.replace("$", str(width)) for width in widths)
    with contextlib.closing(Helper(device)) as helper:
        helper.begin([called_functions(source, VNNI_INTRINSIC) + source])
        return bool(helper.binaries())
