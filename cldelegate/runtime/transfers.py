"""The host's side of each slot, and how its value reaches the device or comes back.

pyopencl waits for a copy when its event is freed, so the event of a copy that should overlap anything is kept.
"""

from __future__ import annotations

import functools
import math
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterator

import numpy as np
import pyopencl as cl
from pyopencl._cl import _enqueue_read_buffer, _enqueue_write_buffer

from cldelegate.plan import Slot
from cldelegate.runtime.buffers import Buffer, Queue, pinned_bytes

KIB = 1024
FLUSH_BYTES = 64 * KIB  # smaller uploads can wait for the launches
CHUNKED_BYTES = 2048 * KIB  # from here on, staging overlaps the transfer
CHUNK_BYTES = 768 * KIB
STAGING_THREADS = min(3, (os.cpu_count() or 1) - 1)  # besides the caller's
GAP_BYTES = 64 * KIB  # fetching this much in vain is cheaper than one more transfer
LENDING_BYTES = 256 * KIB  # from here on, results are handed out with no copy
SPARES_PER_RESULT = 3
PINNED_BYTES = 2048 * KIB * KIB  # it cannot be swapped out, so a process that has this much gets no more spares


def slot_bytes(slot: Slot) -> int:
    return math.prod(slot.shape) * np.dtype(slot.dtype).itemsize


def slot_array(slot: Slot, memory: np.ndarray, offset: int = 0) -> np.ndarray:
    return np.ndarray(slot.shape, slot.dtype, memory, offset)


class HostSlot:
    """A value in host memory."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def write(self, value: np.ndarray) -> None:
        self.array[...] = value

    def adopt(self, value: np.ndarray) -> None:
        """As `write`, for an array that nobody else refers to."""
        self.array = value

    def read(self) -> np.ndarray:
        return self.array.copy()

    def view(self) -> np.ndarray:
        return self.array


class LooseSlot(HostSlot):
    """A value whose size only the value itself tells: text, or a tensor of dynamic shape."""

    def write(self, value: np.ndarray) -> None:
        self.array = np.array(value)


class HostUpload(HostSlot):
    """A CPU partition's result for a CPU device. Its place there is free only once its step begins."""

    stale = True

    def __init__(self, destination: np.ndarray) -> None:
        super().__init__(np.zeros_like(destination))
        self._destination = destination

    def send(self) -> None:
        self._destination[...] = self.array


class Upload(HostSlot):
    """Staged in pinned memory. An input leaves when it is written, any other value when its step begins."""

    def __init__(self, queue: Queue, slot: Slot, buffer: Buffer, offset: int, is_input: bool) -> None:
        self._staging = queue.pinned(slot_bytes(slot))
        super().__init__(slot_array(slot, self._staging))
        self.stale = not is_input  # whether the step has to send it
        self._is_input = is_input
        self._queue, self._buffer, self._offset = queue.cl, buffer.cl, offset
        self._flush = self._staging.size >= FLUSH_BYTES
        self._chunked = self._staging.size >= CHUNKED_BYTES
        self._under_way: list[cl.Event] = []

    def write(self, value: np.ndarray) -> None:
        self._under_way.clear()  # waits, should the device still be reading the last value
        if self.stale:
            self.array[...] = value
            return
        self.stale = True  # until all is on its way
        try:
            if self._chunked and value.flags.c_contiguous:
                starts = iter(range(0, self._staging.size, CHUNK_BYTES))
                helpers = min(STAGING_THREADS, self._staging.size // CHUNK_BYTES - 1)
                _share(functools.partial(self._send_chunks, value.reshape(-1).view(np.uint8), starts), helpers)
                self.stale = False
            else:
                self.array[...] = value
                self.send()
        except cl.Error:
            self.array[...] = value  # the run tries again, and knows what to do about a failing device

    def adopt(self, value: np.ndarray) -> None:
        self.write(value)

    def view(self) -> np.ndarray:
        self._under_way.clear()
        self.stale = True
        return self.array

    def send(self) -> None:
        self._under_way = [_enqueue_write_buffer(self._queue, self._buffer, self._staging, self._offset, None, False)]
        self.stale = not self._is_input
        if self._flush:
            self._queue.flush()

    def _send_chunks(self, source: np.ndarray, starts: Iterator[int]) -> None:
        for start in starts:
            chunk = self._staging[start : start + CHUNK_BYTES]
            chunk[...] = source[start : start + CHUNK_BYTES]
            event = _enqueue_write_buffer(self._queue, self._buffer, chunk, self._offset + start, None, False)
            self._under_way.append(event)
            self._queue.flush()


class Download:
    """A range of a buffer, with one slot or several neighbours in it."""

    def __init__(self, queue: Queue, buffer: Buffer, start: int, end: int) -> None:
        self.staging = queue.pinned(end - start)
        self._queue, self._buffer, self._start = queue.cl, buffer.cl, start

    def fetch(self, wait: bool) -> cl.Event:
        return _enqueue_read_buffer(self._queue, self._buffer, self.staging, self._start, None, wait)


class LentResult(HostSlot):
    """A large result, which `read` hands out in the very memory that it was downloaded to.

    The next download goes to a spare array. Where the caller keeps them all, `read` copies instead.
    """

    def __init__(self, queue: Queue, slot: Slot, buffer: Buffer, offset: int) -> None:
        super().__init__(slot_array(slot, queue.pinned(slot_bytes(slot))))
        self._queue, self._slot, self._buffer, self._offset = queue, slot, buffer.cl, offset
        self._lent: list[tuple[np.ndarray, weakref.ref[np.ndarray]]] = []  # each with the caller's array on it
        self._fetched = True  # whether `array` has the value
        self._viewed = False

    def fetch(self, wait: bool) -> cl.Event:
        self._fetched, self._viewed = True, False
        return _enqueue_read_buffer(self._queue.cl, self._buffer, self.array, self._offset, None, wait)

    def write(self, value: np.ndarray) -> None:
        self.view()[...] = value

    def read(self) -> np.ndarray:
        if not self._fetched:
            self.fetch(True)
        if self._viewed or (spare := self._spare()) is None:
            return self.array.copy()
        # By way of a memoryview, so that every slice of the result keeps the result itself alive.
        result = np.asarray(self.array.data)
        self._lent.append((self.array, weakref.ref(result)))
        self.array, self._fetched = spare, False
        return result

    def view(self) -> np.ndarray:
        if not self._fetched:
            self.fetch(True)
        self._viewed = True
        return self.array

    def _spare(self) -> np.ndarray | None:
        for position, (array, result) in enumerate(self._lent):
            if result() is None:
                del self._lent[position]
                return array
        if len(self._lent) >= SPARES_PER_RESULT or pinned_bytes() + self.array.nbytes > PINNED_BYTES:
            return None
        try:
            memory = self._queue.pinned(self.array.nbytes)
        except (cl.Error, MemoryError):
            return None
        return slot_array(self._slot, memory)


_Outcomes = queue.SimpleQueue[Exception | None]


def _share(job: Callable[[], None], helpers: int) -> None:
    """Runs `job` on this thread and on some others at once."""
    outcomes: _Outcomes = queue.SimpleQueue()
    for _ in range(helpers):
        _jobs().put((job, outcomes))
    try:
        job()
    finally:
        errors = [outcomes.get() for _ in range(helpers)]
    for error in filter(None, errors):
        raise error


@functools.cache
def _jobs() -> queue.SimpleQueue[tuple[Callable[[], None], _Outcomes]]:
    """A ThreadPoolExecutor would wake more slowly, and refuse work once the main thread has ended."""
    jobs: queue.SimpleQueue[tuple[Callable[[], None], _Outcomes]] = queue.SimpleQueue()

    def serve(job: Callable[[], None], outcomes: _Outcomes) -> None:
        try:
            job()
            outcomes.put(None)
        except Exception as error:
            outcomes.put(error)

    def serve_forever() -> None:
        while True:
            serve(*jobs.get())

    for _ in range(STAGING_THREADS):
        threading.Thread(target=serve_forever, name="cldelegate-staging", daemon=True).start()
    return jobs
