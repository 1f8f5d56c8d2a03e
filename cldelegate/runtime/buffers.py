"""Device buffers, pinned host memory, and the buffers that the plans of one interpreter share."""

from __future__ import annotations

import dataclasses
import os
import weakref
from typing import Any, cast

import numpy as np
import pyopencl as cl
from pyopencl._cl import _enqueue_fill_buffer, _enqueue_write_buffer

from cldelegate.plan import Block, Plan
from cldelegate.runtime import drivers, nvidia
from cldelegate.runtime.devices import Device

SLACK_BYTES = 256  # kernels may load whole vectors past the end of a tensor
_PAGE_BYTES = 4096
_EXECUTE_ON_LOCAL_THREAD: Any = 1 << 31
_ZERO = np.zeros(1, np.uint32)
_pinned: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def pinned_bytes() -> int:
    """All the pinned memory of this process, with the results that callers keep."""
    return sum(array.nbytes for reference in _pinned.valuerefs() if (array := reference()) is not None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: drivers.never_free(*_pinned.values()))


class Queue:
    """An in-order command queue."""

    def __init__(self, device: Device) -> None:
        self.cl = cl.CommandQueue(device.context, device.cl_device)
        self.in_host_memory = device.target.is_cpu and device.facts.kind == "cpu"
        self._has_host_buffers = nvidia.HOST_BUFFERS in device.facts.extensions
        # Runs kernels on the caller's thread, which saves waking another but keeps Python's lock meanwhile.
        self.immediate = self.cl
        if self.in_host_memory and "cl_intel_exec_by_local_thread" in device.facts.extensions:
            self.immediate = cl.CommandQueue(device.context, device.cl_device, _EXECUTE_ON_LOCAL_THREAD)

    def pinned(self, nbytes: int) -> np.ndarray:
        """Zeroed host bytes that the device copies to and from at full speed. They outlive the queue."""
        return self.mapped(cl.Buffer(self.cl.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes))

    def host_buffer(self, nbytes: int) -> cl.Buffer | None:
        """Pinned host memory that a GPU's kernels can write, if the driver has such."""
        if not self._has_host_buffers:
            return None
        handle = nvidia.host_buffer(drivers.loader(), self.cl.device.platform.int_ptr, self.cl.context.int_ptr, nbytes)
        return cast(cl.Buffer, cl.Buffer.from_int_ptr(handle, retain=False)) if handle else None

    def mapped(self, buffer: cl.Buffer) -> np.ndarray:
        """Zeroed, and for good."""
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        mapped: Any = cl.enqueue_map_buffer(self.cl, buffer, access, 0, (buffer.size,), np.dtype(np.uint8))
        array: np.ndarray = mapped[0]
        array.fill(0)
        _pinned[id(array)] = array
        return array


class Buffer:
    """Zeroed device memory. `host` has its bytes where it is the host's own: on a CPU, and for small results."""

    def __init__(self, queue: Queue, nbytes: int, is_direct: bool = False) -> None:
        self._queue = queue.cl
        self.host: np.ndarray | None = None
        size = nbytes + -nbytes % 64 + SLACK_BYTES
        if queue.in_host_memory:
            spacious = np.zeros(size + _PAGE_BYTES, np.uint8)
            self.host = spacious[-spacious.ctypes.data % _PAGE_BYTES :][:size]  # aligned, so that no runtime copies it
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
            self.cl = cl.Buffer(queue.cl.context, flags, hostbuf=self.host)
        elif is_direct and (direct := queue.host_buffer(size)) is not None:
            self.cl, self.host = direct, queue.mapped(direct)
        else:
            self.cl = cl.Buffer(queue.cl.context, cl.mem_flags.READ_WRITE, size)
            _enqueue_fill_buffer(queue.cl, self.cl, _ZERO, 0, size)

    def store(self, data: np.ndarray, offset: int = 0) -> None:
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        if self.host is not None:
            self.host[offset : offset + content.size] = content
        elif content.size:
            _enqueue_write_buffer(self._queue, self.cl, content, offset)


class SharedBuffers:
    """One interpreter's queue, weights and variables, which outlive a resize and serve all its signatures."""

    def __init__(self) -> None:
        self.resident: dict[str, Block] = {}  # the blocks on the device, without their data
        self.uploaded_bytes = 0  # of all blocks so far
        self.has_variables = False
        self._queue: Queue | None = None
        self._buffers: dict[str, Buffer] = {}
        self._users: weakref.WeakKeyDictionary[object, Plan] = weakref.WeakKeyDictionary()

    def queue(self, device: Device) -> Queue:
        if self._queue is None:
            self._queue = Queue(device)
        return self._queue

    def acquire(self, user: object, plan: Plan, queue: Queue) -> dict[str, Buffer]:
        """The plan's blocks and variables, uploaded if they are new. The plan loses its host copies of the weights."""
        for name, block in plan.blocks.items():
            if name not in self.resident:
                assert block.data is not None, f"block {name} has no data and is not on the device"
                self._upload(name, block.data, block.nbytes, queue)
                self.resident[name] = dataclasses.replace(block, data=None)
                self.uploaded_bytes += block.nbytes
        plan.blocks = {name: self.resident[name] for name in plan.blocks}
        for name, initial in plan.variables.items():
            if name not in self._buffers:
                self._upload(name, initial, initial.nbytes, queue)
        self.has_variables |= bool(plan.variables)
        self._users[user] = plan
        return {name: self._buffers[name] for name in [*plan.blocks, *plan.variables]}

    def drop_unused_blocks(self) -> None:
        for name in self.resident.keys() - {name for plan in self._users.values() for name in plan.blocks}:
            del self.resident[name], self._buffers[name]

    def _upload(self, name: str, data: np.ndarray, nbytes: int, queue: Queue) -> None:
        buffer = Buffer(queue, nbytes)
        buffer.store(data)
        self._buffers[name] = buffer
