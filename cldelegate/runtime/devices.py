"""Finds OpenCL devices and chooses among them."""

from __future__ import annotations

import dataclasses
import functools
import operator
import platform
import threading
from dataclasses import dataclass
from typing import Literal

import pyopencl as cl

from cldelegate.codegen.target import X86, DeviceFacts, Target, choose_target
from cldelegate.runtime import cache, drivers, programs
from cldelegate.runtime.byte_products import x86_dialect
from cldelegate.runtime.drivers import FORK_ADVICE, inherited_by_fork
from cldelegate.runtime.notice import notice

INSTALL_ADVICE = "install your GPU's OpenCL driver, or for the CPU the package's `cpu` extra or PoCL"
# What a device raises when it fails, as opposed to a fault in the model or its inputs.
DEVICE_FAILURES = (cl.Error, programs.BuildError, MemoryError)

_lock = threading.RLock()
_contexts: dict[cl.Device, cl.Context] = {}


@dataclass(frozen=True, eq=False)
class Device:
    """An OpenCL device, and the target that kernels are generated for on it."""

    index: int
    cl_device: cl.Device
    facts: DeviceFacts
    driver: str  # everything that decides whether a program binary fits
    given_target: Target | None = None

    @functools.cached_property
    def target(self) -> Target:
        target = self.given_target or choose_target(self.facts)
        if self.given_target is None and target.dialect == X86:
            return dataclasses.replace(target, dialect=x86_dialect(self.with_target(target)))
        return target

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def context(self) -> cl.Context:
        """The one context that all users of this device share."""
        _check_process()
        with _lock:
            if self.cl_device not in _contexts:
                with drivers.few_connections():
                    _contexts[self.cl_device] = cl.Context([self.cl_device])
            return _contexts[self.cl_device]

    def with_target(self, target: Target) -> Device:
        return dataclasses.replace(self, given_target=target)

    def with_threads(self, count: int | None) -> Device:
        """This device, kept to `count` cores if it is a CPU."""
        if count is None or self.facts.kind != "cpu" or count >= self.target.compute_units:
            return self
        return self.with_target(dataclasses.replace(self.target, compute_units=count))

    def __reduce__(self) -> tuple[object, ...]:
        return _find_again, (self.index, self.name, self.target)


type DeviceSpec = Device | str | int | None


def list_devices() -> list[Device]:
    """Every OpenCL device, in the order of their indices."""
    _check_process()
    drivers.start()
    with _lock:
        return list(_discover())


def select_device(spec: DeviceSpec = None) -> Device | None:
    """The device that `spec` names; None stands for LiteRT alone.

    `spec` is "gpu", "cpu", "litert", an index or a part of a device's or platform's name. Without one,
    CLDELEGATE_DEVICE decides, and without that the best device that works.
    """
    spec = drivers.device_wanted(spec)
    if isinstance(spec, Device):
        return spec
    if spec is None:
        return _default_device()
    if drivers.names_litert(spec):
        return None
    wanted = spec.strip().lower() if isinstance(spec, str) else str(operator.index(spec))
    devices = list_devices()
    matches = [device for device in devices if _matches(device, wanted)]
    if not matches:
        found = ", ".join(f"{device.index} ({device.facts.kind}, {device.name})" for device in devices)
        advice = f"the devices are {found}" if devices else INSTALL_ADVICE
        raise ValueError(f"no OpenCL device matches {spec!r}: {advice}")
    return matches[0] if len(matches) == 1 else _best(matches) or matches[0]


def _check_process() -> None:
    if inherited_by_fork():
        raise RuntimeError(FORK_ADVICE)


def _default_device() -> Device | None:
    if inherited_by_fork():
        notice(f"running on LiteRT alone, since {FORK_ADVICE}")
        return None
    device = _best([device for device in list_devices() if device.facts.kind != "other"])
    if device is None:
        notice(f"no working OpenCL device, so running on LiteRT alone; {INSTALL_ADVICE}")
    return device


def _matches(device: Device, wanted: str) -> bool:
    if wanted in ("gpu", "cpu"):
        return device.facts.kind == wanted
    if wanted.isdecimal() and len(wanted) < 3:  # longer numbers are parts of names, such as 4090
        return device.index == int(wanted)
    names = f"{device.name} {device.facts.platform} {device.facts.vendor} {device.cl_device.platform.version}"
    return bool(wanted) and wanted in names.lower()


def _best(devices: list[Device]) -> Device | None:
    return next(filter(_can_build, sorted(devices, key=_merit, reverse=True)), None)


def _merit(device: Device) -> tuple[bool, bool, int, bool]:
    """GPUs first, discrete before integrated, then by size. On one CPU, Intel's runtime is faster than PoCL."""
    is_gpu = device.facts.kind == "gpu"
    is_discrete = is_gpu and not device.cl_device.host_unified_memory
    size = device.facts.compute_units * device.cl_device.max_clock_frequency if is_gpu else 0
    return is_gpu, is_discrete, size, "Intel" in device.facts.platform


@functools.cache
def _can_build(device: Device) -> bool:
    """Some runtimes list a device for which their compiler fails."""
    entry = cache.entry_name("builds", device.driver)
    if cache.load(entry) is None:
        try:
            programs.build(device, "kernel void probe(global float* x) { x[0] = exp(x[1]); }")
        except DEVICE_FAILURES:
            return False
        cache.store(entry, b"")
    return True


@functools.cache
def _discover() -> tuple[Device, ...]:
    devices: list[Device] = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for cl_platform in platforms:
        try:
            for cl_device in cl_platform.get_devices():
                devices.append(Device(len(devices), cl_device, _facts(cl_device), _driver(cl_device)))
        except cl.Error:
            continue  # one broken driver must not hide the others
    while drivers.early_contexts:
        early = cl.Context.from_int_ptr(drivers.early_contexts.pop(), retain=False)
        _contexts.update((device.cl_device, early) for device in devices if early.devices == [device.cl_device])
    return tuple(devices)


def _facts(device: cl.Device) -> DeviceFacts:
    extensions = frozenset(device.extensions.split())
    kind: Literal["gpu", "cpu", "other"]
    kind = "gpu" if device.type & cl.device_type.GPU else "cpu" if device.type & cl.device_type.CPU else "other"
    capability = None
    if "cl_nv_device_attribute_query" in extensions:
        capability = (device.compute_capability_major_nv, device.compute_capability_minor_nv)
    return DeviceFacts(
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        kind=kind,
        platform=device.platform.name.strip(),
        compute_units=device.max_compute_units,
        max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        global_bytes=device.global_mem_size,
        float_vector_width=device.native_vector_width_float,
        extensions=extensions,
        compute_capability=capability,
        instruction_sets=frozenset(_instruction_sets().split() if kind == "cpu" else ()),
    )


def _driver(device: cl.Device) -> str:
    parts = [device.platform.name, device.platform.version, device.name, device.version, device.driver_version]
    if device.type & cl.device_type.CPU:  # one name, such as "AMD EPYC", covers several instruction sets
        parts += [platform.machine(), _instruction_sets()]
    return " | ".join(part.strip() for part in parts)


def _instruction_sets() -> str:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

    return " ".join(name for name, present in __cpu_features__.items() if present)


def _find_again(index: int, name: str, target: Target) -> Device:
    """Unpickles a device."""
    matches = [device for device in list_devices() if device.name == name]
    if not matches:
        raise ValueError(f"this machine has no OpenCL device named {name!r}")
    return min(matches, key=lambda device: device.index != index).with_target(target)
