"""Builds OpenCL programs, and keeps them in memory and on disk."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
from typing import TYPE_CHECKING, Any, cast

import pyopencl as cl
from pyopencl._cl import _Program  # pyopencl.Program would add its own cache, options and warnings

from cldelegate.runtime import cache

if TYPE_CHECKING:
    from cldelegate.runtime.devices import Device

PROGRAMS_IN_MEMORY = 16
_build_lock = threading.Lock()
_recent: dict[tuple[cl.Context, str], cl.Program] = {}  # the one used longest ago comes first

# pyopencl would keep a database of its own under the home folder, and fail where that is read-only.
cl._PYOPENCL_NO_CACHE = True
# It would also generate Python for every new kernel object, and never free that.
_invoker: Any = importlib.import_module("pyopencl.invoker")
_invoker._generate_enqueue_and_set_args_module = functools.cache(_invoker._generate_enqueue_and_set_args_module)


class BuildError(RuntimeError):
    """The driver cannot build a program. `log` has all that its compiler said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def build(device: Device, source: str, binary: bytes | None = None) -> cl.Program:
    """`binary` is what another process made of the source."""
    context, options, entry = device.context, _options(device), _entry(device, source)
    with _build_lock:  # threads that load the same model then compile it once
        program = _recent.pop((context, entry), None) or _load(context, binary or cache.load(entry), options)
        if program is None:
            program = cl.Program(_compile(context, source, options))
            with contextlib.suppress(cl.Error):
                cache.store(entry, binary_of(program))
        _recent[context, entry] = program
        if len(_recent) > PROGRAMS_IN_MEMORY:
            del _recent[next(iter(_recent))]
        return program


def is_built(device: Device, source: str) -> bool:
    entry = _entry(device, source)
    return (device.context, entry) in _recent or cache.load(entry) is not None


def binary_of(program: cl.Program) -> bytes:
    return cast(list[bytes], program.get_info(cl.program_info.BINARIES))[0]


def _entry(device: Device, source: str) -> str:
    return cache.entry_name("program", device.driver, source, _options(device))


def _options(device: Device) -> bytes:
    options = ["-cl-std=CL1.2", "-w"]
    if device.cl_device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")  # QUANTIZE divides, and must round as LiteRT does
    # A persistent kernel has one group on each unit, and all 64 Ki registers. A CPU's target is found by a build.
    if device.facts.kind == "gpu" and device.target.dialect == "ptx":
        options.append(f"-cl-nv-maxrregcount={min(255, 2**16 // device.target.group_size)}")
    return " ".join(options).encode()


def _load(context: cl.Context, binary: bytes | memoryview | None, options: bytes) -> cl.Program | None:
    if binary:
        with contextlib.suppress(cl.Error):  # a driver may refuse even its own binary
            program = _Program(context, context.devices, [bytes(binary)])
            program._build(options)
            return cl.Program(program)
    return None


def _compile(context: cl.Context, source: str, options: bytes) -> _Program:
    program = _Program(context, source)
    try:
        program._build(options)
    except cl.Error as error:
        log = str(program.get_build_info(context.devices[0], cl.program_build_info.LOG))
        cause = next((line.strip() for line in log.splitlines() if "error" in line.lower()), str(error))
        raise BuildError(f"the OpenCL driver cannot build the kernels: {cause}", log) from error
    return program
