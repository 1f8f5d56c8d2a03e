"""A progress bar on standard error, which appears only on a terminal and only once the work has proved long."""

from __future__ import annotations

import sys
import threading

DELAY_SECONDS = 0.7
REFRESH_SECONDS = 0.2


class ProgressBar:
    """Calling it only notes the state, so that it costs a timed loop nothing. A thread draws."""

    def __init__(self) -> None:
        self._state: tuple[str, int, int | None] = ("Starting", 0, None)
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)

    def __call__(self, activity: str, done: int, total: int | None) -> None:
        self._state = (activity, done, total)

    def __enter__(self) -> ProgressBar:
        if sys.stderr.isatty():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._thread.is_alive():
            self._thread.join()

    def _draw(self) -> None:
        if self._finished.wait(DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True, soft_wrap=True)
        # Lines printed meanwhile go above the bar. That sends them to standard error, so only if it is the same place.
        with Progress(console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()) as bar:
            task, shown = None, None
            while not self._finished.is_set():
                activity, done, total = self._state
                if task is None or shown != activity:
                    if task is not None:
                        bar.remove_task(task)
                    task, shown = bar.add_task(activity, total=total), activity
                bar.update(task, completed=done, refresh=True)
                self._finished.wait(REFRESH_SECONDS)
