"""The OpenCL devices of this machine, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

from cldelegate.runtime.devices import list_devices, select_device

NO_DEVICE_ADVICE = """\
There is no OpenCL device, so models run on LiteRT alone. To get one, install:
  for a GPU       its vendor's OpenCL driver: NVIDIA's driver, AMD's ROCm, intel-opencl-icd or mesa-opencl-icd
  for an x86 CPU  the cpu extra, as in: pip install '.[cpu]' in the clone
  for any CPU     PoCL, as in: apt install pocl-opencl-icd"""


@dataclass(frozen=True)
class DeviceReport:
    index: int
    name: str
    kind: str
    platform: str
    compute_units: int
    memory_bytes: int
    default: bool


def describe_devices() -> list[DeviceReport]:
    devices = list_devices()
    default = select_device() if devices else None
    return [
        DeviceReport(
            d.index, d.name, d.facts.kind, d.facts.platform, d.facts.compute_units, d.facts.global_bytes, d is default
        )
        for d in devices
    ]
