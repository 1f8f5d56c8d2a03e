"""A plan that is ready to run: its buffers exist, and its kernels are built and bound to them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyopencl as cl
from pyopencl import enqueue_nd_range_kernel

from cldelegate.plan import CpuStep, DeviceStep, Launch, Plan
from cldelegate.runtime import programs
from cldelegate.runtime.buffers import Buffer, SharedBuffers
from cldelegate.runtime.cpu_partition import CpuOptions, CpuPartition
from cldelegate.runtime.devices import Device
from cldelegate.runtime.transfers import HostSlot, LooseSlot
from cldelegate.runtime.wiring import Traffic, Wiring

__all__ = ["Executable", "SharedBuffers"]

type BoundLaunch = tuple[cl.Kernel, tuple[int], tuple[int]]
# Python sees Ctrl-C only between waits, so no wait covers more than about a tenth of a second of work.
CPU_OPERATIONS_PER_WAIT = 10**10
GPU_OPERATIONS_PER_WAIT = 10**12
BRIEF_WORK = 10**7  # operations and bytes


class Executable:
    """Slots are named by their keys in the plan. Inputs keep their values from run to run."""

    def __init__(self, plan: Plan, device: Device | None, shared: SharedBuffers, cpu_options: CpuOptions) -> None:
        self.plan = plan
        self.slots: dict[int, HostSlot] = {}
        self._buffers: dict[str, Buffer] = {}
        self._queue: cl.CommandQueue | None = None
        on_device = any(isinstance(step, DeviceStep) for step in plan.steps)
        device_runs = iter(self._prepare_device(device, shared) if on_device else ())
        for key, slot in plan.slots.items():
            if key not in self.slots:
                loose = slot.dynamic or np.dtype(slot.dtype).kind in "SO"
                self.slots[key] = (LooseSlot if loose else HostSlot)(np.zeros(slot.shape, slot.dtype))
        for key, value in plan.constants.items():
            self.write(key, value)
        self._runs = [
            _CpuRun(step, cpu_options, self.slots) if isinstance(step, CpuStep) else next(device_runs)
            for step in plan.steps
        ]
        self._fault = self.slots[plan.fault].array.reshape(-1).data if on_device and plan.fault is not None else None

    def write(self, key: int, value: np.ndarray) -> None:
        """Copies a value of the slot's shape and type."""
        self.slots[key].write(value)

    def run(self) -> None:
        try:
            for step in self._runs:
                step.run()
            if self._fault is not None and self._fault[0]:
                raise RuntimeError(self.plan.faults[self._fault[0] - 1])
        except BaseException:
            self._abandon_run()
            raise

    def read(self, key: int) -> np.ndarray:
        """The value, in an array that no later call changes."""
        return self.slots[key].read()

    def view(self, key: int) -> np.ndarray:
        """The slot's own memory, which may be written until the next run."""
        return self.slots[key].view()

    def reset_variables(self) -> None:
        """Clears recurrent state. The plan's own variables are resources, which LiteRT never resets either."""
        for step in self._runs:
            if isinstance(step, _CpuRun):
                step.partition.reset_variables()

    def profile(self, runs: int) -> list[tuple[Launch, float]]:
        """Each launch with the median of its seconds on the device. These are real runs, so variables change."""
        self.run()
        samples = [[seconds for step in self._runs for seconds in step.timed_run()] for _ in range(runs)]
        launches = [launch for step in self.plan.steps if isinstance(step, DeviceStep) for launch in step.launches]
        return list(zip(launches, np.median(samples, axis=0).tolist(), strict=True))

    def _prepare_device(self, device: Device | None, shared: SharedBuffers) -> list[_DeviceRun]:
        assert device is not None, "the plan needs a device"
        plan, queue = self.plan, shared.queue(device)
        built = [programs.build(device, source) for source in plan.sources]
        self._queue = queue.cl
        self._buffers = shared.acquire(self, plan, queue)
        self._buffers |= {name: Buffer(queue, nbytes, name in plan.direct) for name, nbytes in plan.arenas.items()}

        def bind(launch: Launch) -> BoundLaunch:
            kernel = cl.Kernel(built[launch.program], launch.kernel)
            kernel.set_args(*(self._buffers[name].cl for name in launch.buffers), *map(np.int32, launch.numbers))
            return kernel, (launch.groups * launch.group_size,), (launch.group_size,)

        wiring = Wiring(plan, queue, self._buffers)
        self.slots |= wiring.slots
        limit = CPU_OPERATIONS_PER_WAIT if device.facts.kind == "cpu" else GPU_OPERATIONS_PER_WAIT
        steps = [step for step in plan.steps if isinstance(step, DeviceStep)]
        queues = [queue.immediate if _is_brief(step) else queue.cl for step in steps]
        batches = [[list(map(bind, batch)) for batch in _batches(step.launches, limit)] for step in steps]
        try:
            for launch in plan.setup:
                enqueue_nd_range_kernel(queue.cl, *bind(launch))
        finally:
            queue.cl.finish()  # drivers allocate lazily, so this is also where a lack of memory shows
        waits = [each is queue.cl for each in queues]  # on the caller's thread, a launch returns when it is done
        return [_DeviceRun(*parts) for parts in zip(queues, batches, wiring.traffic, waits, strict=True)]

    def _abandon_run(self) -> None:
        """Leaves no kernel running on memory that may now be freed, and no fault for the next run to find."""
        if self._queue is not None:
            with contextlib.suppress(cl.Error):
                self._queue.finish()
                if self.plan.fault is not None and (place := self.plan.slots[self.plan.fault].place):
                    self._buffers[place.buffer].store(np.zeros(1, np.int32), place.offset)


def _is_brief(step: DeviceStep) -> bool:
    """Whether one core does it all, in under a millisecond."""
    work = sum(each.operations + each.bytes_moved for launch in step.launches for each in launch.workloads)
    return work < BRIEF_WORK and all(launch.groups == 1 for launch in step.launches)


def _batches(launches: Sequence[Launch], limit: int) -> list[list[Launch]]:
    batches: list[list[Launch]] = [[]]
    operations = 0
    for launch in launches:
        if operations > limit:
            batches.append([])
            operations = 0
        batches[-1].append(launch)
        operations += sum(workload.operations for workload in launch.workloads)
    return batches


class _DeviceRun:
    """Uploads, launches and downloads. All but the longest have one batch of launches, and so one wait."""

    def __init__(
        self, queue: cl.CommandQueue, batches: list[list[BoundLaunch]], traffic: Traffic, must_wait: bool = True
    ) -> None:
        self._queue, self._must_wait = queue, must_wait
        *self._early_batches, self._launches = batches
        self._uploads, self._copies = traffic.uploads, traffic.copies
        self._early_downloads, self._last_download = traffic.downloads[:-1], next(reversed(traffic.downloads), None)

    def run(self) -> None:
        queue = self._queue
        for upload in self._uploads:
            if upload.stale:
                upload.send()
        for batch in self._early_batches:
            for launch in batch:
                enqueue_nd_range_kernel(queue, *launch)
            queue.finish()
        for kernel, items, group_size in self._launches:
            enqueue_nd_range_kernel(queue, kernel, items, group_size)
        if self._last_download is None:
            if self._must_wait:
                queue.finish()
        elif self._early_downloads:
            under_way = [download.fetch(False) for download in self._early_downloads]
            self._last_download.fetch(True)
            del under_way
        else:
            self._last_download.fetch(True)
        for destination, source in self._copies:
            destination[...] = source

    def timed_run(self) -> Iterator[float]:
        """The launches go to a queue of their own, since time stamps slow a queue down."""
        _DeviceRun(self._queue, [[]], Traffic(uploads=self._uploads)).run()
        stamping = cl.CommandQueue(self._queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        try:
            batches = [*self._early_batches, self._launches]
            events = [enqueue_nd_range_kernel(stamping, *launch) for batch in batches for launch in batch]
        finally:
            stamping.finish()
        downloads = [*self._early_downloads, *filter(None, [self._last_download])]
        _DeviceRun(self._queue, [[]], Traffic(downloads=downloads, copies=self._copies)).run()
        return ((event.profile.end - event.profile.start) * 1e-9 for event in events)


class _CpuRun:
    def __init__(self, step: CpuStep, options: CpuOptions, slots: dict[int, HostSlot]) -> None:
        self.partition = CpuPartition(step, options)
        self._inputs = [slots[key] for key in step.inputs]
        self._outputs = [slots[key] for key in step.outputs]

    def run(self) -> None:
        results = self.partition.run([slot.array for slot in self._inputs])
        for slot, result in zip(self._outputs, results, strict=True):
            slot.adopt(result)

    def timed_run(self) -> Iterator[float]:
        self.run()
        return iter(())
