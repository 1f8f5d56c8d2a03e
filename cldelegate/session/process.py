"""Keeps interpreters safe when their process forks or exits. Both work on the lock, so no call pays for a check."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NoReturn

from cldelegate.runtime.drivers import FORK_ADVICE, never_free

if TYPE_CHECKING:
    from cldelegate.session.subgraph import Subgraph

live_subgraphs: weakref.WeakSet[Subgraph] = weakref.WeakSet()


class _ForkedAway(AbstractContextManager[object]):
    def __enter__(self) -> NoReturn:
        raise RuntimeError(f"this Interpreter belongs to the parent process. {FORK_ADVICE}")

    def __exit__(self, *_: object) -> None:
        pass


class _GivingWay(AbstractContextManager[object]):
    """A thread that calls in a loop would otherwise take the lock back before a waiting one wakes."""

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        time.sleep(0.002)
        self._lock.__enter__()

    def __exit__(self, *_: object) -> None:
        self._lock.__exit__(None, None, None)


def _after_fork() -> None:
    """A child has none of the worker threads of OpenCL or LiteRT, so using or freeing their objects may hang."""
    fresh_locks: dict[object, threading.RLock] = {}  # another thread may have held the old ones
    for subgraph in live_subgraphs:
        if subgraph.has_worker_threads:
            subgraph.lock = _ForkedAway()
            never_free(subgraph)
        else:
            subgraph.lock = fresh_locks.setdefault(subgraph.lock, threading.RLock())


@atexit.register
def _stop_daemon_threads() -> None:
    """Takes every lock for good: a daemon thread that Python ends inside the driver aborts the process."""
    locks = {each: each.lock for each in list(live_subgraphs) if not isinstance(each.lock, _ForkedAway)}
    for subgraph, lock in locks.items():
        subgraph.lock = _GivingWay(lock)
    for subgraph, lock in locks.items():
        lock.__enter__()
        subgraph.lock = lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
