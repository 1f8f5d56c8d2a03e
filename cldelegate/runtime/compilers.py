"""Builds programs in helper processes. A driver compiles one program at a time in each, and may abort it."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyopencl as cl

from cldelegate.runtime import programs

if TYPE_CHECKING:
    from cldelegate.runtime.devices import Device

PATIENCE_SECONDS = 120
DEVICE_BYTES_PER_HELPER = 2**31  # a helper's context takes up to a quarter of that
_PIPE_BYTES = 2**20  # so that sources can be handed over before the helper reads
_HELPER = """
import sys
kind, *sys.path = sys.argv[1:]
import os, pickle
answer = open(os.dup(1), "wb")
os.dup2(2, 1)
from cldelegate.runtime import drivers
with drivers.starting_for(kind):
    from cldelegate.runtime import devices, programs
device, driver = pickle.load(sys.stdin.buffer)
assert device.driver == driver
device.context
pickle.dump([programs.binary_of(programs.build(device, each)) for each in pickle.load(sys.stdin.buffer)], answer)
answer.close()
os._exit(0)
"""


class Helper:
    """A process that gets ready at once, and then builds one list of sources. Whatever goes wrong, it gives nothing."""

    def __init__(self, device: Device) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        if sys.executable and not getattr(sys, "frozen", False):  # the executable would be the application itself
            with contextlib.suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-SPc", _HELPER, device.facts.kind, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                    pipesize=_PIPE_BYTES,
                )
        self._send((device, device.driver))  # a device is found again by its name alone

    def begin(self, sources: Sequence[str]) -> None:
        self._send(sources)

    def binaries(self) -> list[bytes]:
        if self._process is not None:
            with contextlib.suppress(Exception):  # the executable of an embedded Python may print anything
                return list(pickle.loads(self._process.communicate(timeout=PATIENCE_SECONDS)[0]))
        return []

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()

    def close(self) -> None:
        if self._process is not None:
            with contextlib.suppress(OSError), self._process:
                self.stop()

    def _send(self, message: object) -> None:
        if self._process is not None and self._process.stdin is not None and self._process.poll() is None:
            with contextlib.suppress(OSError):
                pickle.dump(message, self._process.stdin)
                self._process.stdin.flush()


class Compilers:
    """This process and its helpers. They only save time: what they fail to build is tried again where it is needed."""

    def __init__(self, device: Device | None, threads: int | None) -> None:
        self._device, self._threads = device, threads
        self._helpers: list[Helper] = []

    def expect(self, count: int) -> None:
        """Starts helpers for this many programs. They take about as long to get ready as those take to write."""
        assert self._device is not None
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        room = 1 + self._device.facts.global_bytes // DEVICE_BYTES_PER_HELPER
        while 1 + len(self._helpers) < min(count, cores, self._threads or cores, room):
            self._helpers.append(Helper(self._device))

    @contextlib.contextmanager
    def building(self, sources: Sequence[str]) -> Iterator[None]:
        """The helpers work while the block runs, and this process joins them after it."""
        device = self._device
        if device is None or not self._helpers:
            yield
            return
        own, *others = shares = [list[str]() for _ in range(1 + len(self._helpers))]
        for source in sorted(sources, key=len, reverse=True):
            if not programs.is_built(device, source):
                min(shares, key=lambda share: sum(map(len, share))).append(source)
        for helper, share in zip(self._helpers, others, strict=True):
            if share:
                helper.begin(share)
            else:
                helper.stop()
        yield
        with contextlib.suppress(cl.Error, programs.BuildError):
            for source in own:
                programs.build(device, source)
            for helper, share in zip(self._helpers, others, strict=True):
                for source, binary in zip(share, helper.binaries(), strict=False):
                    programs.build(device, source, binary)

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()
