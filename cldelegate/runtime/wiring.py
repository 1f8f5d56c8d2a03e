"""Chooses for each slot of a plan the cheapest way between the host and the device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cldelegate.plan import CpuStep, DeviceStep, Plan
from cldelegate.runtime import transfers
from cldelegate.runtime.buffers import Buffer, Queue
from cldelegate.runtime.transfers import Download, HostSlot, HostUpload, LentResult, Upload, slot_array, slot_bytes


@dataclass
class Traffic:
    """What moves before and after the launches of one device step."""

    uploads: list[Upload | HostUpload] = field(default_factory=list)
    downloads: list[Download | LentResult] = field(default_factory=list)
    copies: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # downloads from host memory: to, from


class _Extent(NamedTuple):
    buffer: str
    start: int
    end: int

    def overlaps(self, other: _Extent) -> bool:
        return self.buffer == other.buffer and self.start < other.end and other.start < self.end


class Wiring:
    """`slots` has the host's side of every slot that crosses, and `traffic` an entry for each device step."""

    def __init__(self, plan: Plan, queue: Queue, buffers: Mapping[str, Buffer]) -> None:
        self._plan, self._queue, self._buffers = plan, queue, buffers
        steps = [step for step in plan.steps if isinstance(step, DeviceStep)]
        self.slots: dict[int, HostSlot] = {}
        self.traffic = [Traffic() for _ in steps]
        from_cpu = {key for step in plan.steps if isinstance(step, CpuStep) for key in step.outputs}
        for step, traffic in zip(steps, self.traffic, strict=True):
            for key in self._unwired(step.uploads):
                self.slots[key] = self._upload(key, is_input=key not in from_cpu)
            sources = map(self.slots.get, dict.fromkeys(step.uploads))
            traffic.uploads = [source for source in sources if isinstance(source, Upload | HostUpload)]
        inputs = [self._extent(key) for key in self.slots if key not in from_cpu]

        for step, traffic in zip(steps[:-1], self.traffic, strict=False):
            self._connect(traffic, self._unwired(key for key in step.downloads if key != plan.fault), set())
        keys = self._unwired([*steps[-1].downloads, *([] if plan.fault is None else [plan.fault])])
        # What the last step leaves in an arena stays there until the next run, unless it is an input's alias.
        lasting = {
            key
            for key in keys
            if (extent := self._extent(key)).buffer in plan.arenas and not any(map(extent.overlaps, inputs))
        }
        self._connect(self.traffic[-1], keys, lasting)

    def _connect(self, traffic: Traffic, keys: list[int], lasting: set[int]) -> None:
        on_host = {key for key in keys if self._buffers[self._extent(key).buffer].host is not None}
        self._in_place(traffic, [key for key in keys if key in on_host], lasting)
        self._download(traffic, [key for key in keys if key not in on_host], lasting)

    def _upload(self, key: int, is_input: bool) -> HostSlot:
        if self._queue.in_host_memory:
            return (HostSlot if is_input else HostUpload)(self._host_array(key))
        buffer, start, _ = self._extent(key)
        return Upload(self._queue, self._plan.slots[key], self._buffers[buffer], start, is_input)

    def _in_place(self, traffic: Traffic, keys: list[int], lasting: set[int]) -> None:
        for key in keys:
            array = self._host_array(key)
            self.slots[key] = HostSlot(array if key in lasting else np.zeros_like(array))
            if key not in lasting:
                traffic.copies.append((self.slots[key].array, array))

    def _download(self, traffic: Traffic, keys: list[int], lasting: set[int]) -> None:
        ranges: list[tuple[_Extent, list[int]]] = []
        for key in sorted(keys, key=self._extent):
            buffer, start, end = extent = self._extent(key)
            if key in lasting and end - start >= transfers.LENDING_BYTES:
                self.slots[key] = result = LentResult(self._queue, self._plan.slots[key], self._buffers[buffer], start)
                traffic.downloads.append(result)
            elif ranges and (last := ranges[-1][0]).buffer == buffer and start <= last.end + transfers.GAP_BYTES:
                ranges[-1] = last._replace(end=max(end, last.end)), [*ranges[-1][1], key]
            else:
                ranges.append((extent, [key]))
        for (buffer, start, end), neighbours in ranges:
            download = Download(self._queue, self._buffers[buffer], start, end)
            traffic.downloads.append(download)
            for key in neighbours:
                offset = self._extent(key).start - start
                self.slots[key] = HostSlot(slot_array(self._plan.slots[key], download.staging, offset))

    def _unwired(self, keys: Iterable[int]) -> list[int]:
        return [key for key in dict.fromkeys(keys) if key not in self.slots and slot_bytes(self._plan.slots[key])]

    def _host_array(self, key: int) -> np.ndarray:
        buffer, start, _ = self._extent(key)
        memory = self._buffers[buffer].host
        assert memory is not None
        return slot_array(self._plan.slots[key], memory, start)

    def _extent(self, key: int) -> _Extent:
        slot = self._plan.slots[key]
        assert slot.place is not None, f"slot {key} has no place on the device"
        return _Extent(slot.place.buffer, slot.place.offset, slot.place.offset + slot_bytes(slot))
