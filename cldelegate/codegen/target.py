"""What the planner knows about a device, and the starting configuration for each class of device."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Literal

KIB = 1024
# What a CPU's core can count on.
FIRST_CACHE_BYTES, SECOND_CACHE_BYTES, THIRD_CACHE_BYTES = 32 * KIB, 512 * KIB, 4096 * KIB
# Dialects for compilers that are built on Clang: its longer vectors, and two ways to reach the 8-bit dot instruction.
X86, VNNI_ASSEMBLY, VNNI_INTRINSIC = "x86", "x86 vnni assembly", "x86 vnni intrinsic"
MATRIX_HALF_GAIN = 1 / 400  # cycles that one product saves when its operands need no splitting


@dataclass(frozen=True)
class DeviceFacts:
    """What OpenCL reports about a device."""

    name: str
    vendor: str
    kind: Literal["gpu", "cpu", "other"]
    platform: str
    compute_units: int
    max_group_size: int
    local_bytes: int
    max_buffer_bytes: int
    global_bytes: int
    float_vector_width: int
    extensions: frozenset[str] = frozenset()
    compute_capability: tuple[int, int] | None = None
    instruction_sets: frozenset[str] = frozenset()  # of a CPU, in NumPy's names


@dataclass(frozen=True)
class Target:
    """The shape of the kernels to generate. Any OpenCL 1.2 device can run the `portable()` form of any target."""

    family: str
    compute_units: int = 8
    group_size: int = 64  # work-items in a work-group; 1 on a CPU
    vector_width: int = 4  # 32-bit values in the widest vector that a work-item should use
    registers: int = 64  # 32-bit values that a work-item may spend on accumulators
    spare_registers: int = 0  # and, in a persistent kernel, on operands that it loads early
    local_bytes: int = 16 * KIB
    max_buffer_bytes: int = 2**31 - 1
    dialect: str = "portable"  # which primitives are vendor instructions and not their portable twins
    matrix_tiles: bool = False  # contractions use the 16x8 matrix primitives
    persistent: bool = False  # dependent stages share a launch, with a barrier over the whole device
    merge_launches: bool = True  # independent stages share a launch
    most_programs: int = 1  # of a plan; several cores compile them side by side
    choices: tuple[tuple[str, str | int], ...] = ()  # the tuner's, by the signature of a workload
    # The cost model, in cycles of one compute unit:
    launch_cycles: int = 9000
    barrier_cycles: int = 1800  # between the waves of a persistent kernel
    load_latency: int = 450  # of a load that misses the first cache
    fetch_cycles: float = 2  # for each instruction, the first time
    bytes_per_cycle: float = 32  # to and from the cache that all units share
    least_half_gain: float = 225  # for which a layer gives up float32; less is lost in the latency of its loads

    @property
    def is_cpu(self) -> bool:
        return self.group_size == 1

    @property
    def has_gates(self) -> bool:
        """Whether a task waits for the wave before it by itself, after it has done all that it can."""
        return self.persistent and not self.is_cpu

    @property
    def has_byte_products(self) -> bool:
        return self.dialect in (VNNI_ASSEMBLY, VNNI_INTRINSIC)

    def cycles(self, instructions: float, loads: float) -> float:
        """For which a GPU's compute unit is busy while every work-item of a group does this much."""
        return max(instructions / 4, loads * 4) * self.group_size / 32

    def gains_from_half(self, operands: int, products: int) -> bool:
        """Whether a layer that loads this many values, for this many products, is faster in half precision."""
        saved = 2 * operands / self.bytes_per_cycle + products * MATRIX_HALF_GAIN * self.matrix_tiles
        return not self.is_cpu and saved >= self.least_half_gain * self.compute_units

    def portable(self) -> Target:
        """This target with nothing that OpenCL C 1.2 does not promise."""
        return dataclasses.replace(self, dialect="portable", matrix_tiles=False, persistent=False, spare_registers=0)


# Starting points from each vendor's published work-group size, register file and local memory.
FAMILIES = {
    "nvidia": Target("nvidia", group_size=256, registers=64, local_bytes=47 * KIB, most_programs=8),
    "amd": Target("amd", group_size=256, registers=64, local_bytes=32 * KIB),
    "intel": Target("intel", group_size=128, registers=32, local_bytes=32 * KIB),
    "adreno": Target("adreno", group_size=128, registers=32, local_bytes=16 * KIB),
    "mali": Target("mali", group_size=64, registers=16, local_bytes=16 * KIB),
    "generic": Target("generic", group_size=64, registers=32, local_bytes=16 * KIB),
}
_FAMILY_WORDS = {
    "nvidia": "nvidia",
    "advanced micro": "amd",
    "amd": "amd",
    "intel": "intel",
    "qualcomm": "adreno",
    "adreno": "adreno",
    "mali": "mali",
}


def choose_target(facts: DeviceFacts) -> Target:
    target = _cpu_target(facts) if facts.kind == "cpu" else _gpu_target(facts)
    return dataclasses.replace(
        target,
        compute_units=facts.compute_units,
        local_bytes=min(target.local_bytes, facts.local_bytes),
        max_buffer_bytes=min(target.max_buffer_bytes, facts.max_buffer_bytes),
    )


def _cpu_target(facts: DeviceFacts) -> Target:
    width = max(4, min(facts.float_vector_width, 16))
    is_x86 = "SSE2" in facts.instruction_sets
    has_integer_vectors = {4: "SSE2", 8: "AVX2", 16: "AVX512BW"}[width] in facts.instruction_sets
    is_known = has_integer_vectors and facts.platform.startswith(("Intel", "Portable Computing Language"))
    return Target(
        "cpu",
        group_size=1,
        vector_width=width,
        registers=width * (16 if is_x86 and width < 16 else 32),  # for operands too; AVX-512 and NEON have 32 vectors
        local_bytes=255 * KIB,
        dialect=X86 if is_known else "portable",
        persistent=is_known,  # x86 keeps stores in order, which OpenCL 1.2 does not promise
        barrier_cycles=1000,
    )


def _gpu_target(facts: DeviceFacts) -> Target:
    description = f"{facts.vendor} {facts.name}".lower()
    target = FAMILIES[next((family for word, family in _FAMILY_WORDS.items() if word in description), "generic")]
    group_size = min(target.group_size, 1 << (facts.max_group_size.bit_length() - 1))
    target = dataclasses.replace(target, group_size=group_size)
    if facts.compute_capability is not None and facts.compute_capability >= (8, 0):
        return dataclasses.replace(target, dialect="ptx", matrix_tiles=True, persistent=True, spare_registers=112)
    return target
