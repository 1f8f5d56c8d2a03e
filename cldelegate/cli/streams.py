"""Keeps the command's output and its one-line errors apart from the chatter of libraries."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator

LITERT_LOG = re.compile(r"^(VERBOSE|INFO|WARNING|ERROR): .*\n?", re.MULTILINE)  # its errors arrive as exceptions too


@contextlib.contextmanager
def tidy_streams() -> Iterator[None]:
    """LiteRT has no switch for its log. So what native code writes is held back, and shown at the end without that."""
    warnings.filterwarnings("ignore", module="PIL")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the terminal's encoding
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # with nowhere to hold it, the log shows
            held = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            real = stack.enter_context(open(os.dup(2), "w", buffering=1, errors="backslashreplace"))
            stack.enter_context(contextlib.redirect_stderr(real))
            faulthandler.enable(real)  # a crash in a driver would otherwise leave no word
            stack.callback(faulthandler.disable)
            stack.callback(lambda: real.write(LITERT_LOG.sub("", held.read())))
            stack.callback(held.seek, 0)
            stack.callback(os.dup2, real.fileno(), 2)
            os.dup2(held.fileno(), 2)
        yield
