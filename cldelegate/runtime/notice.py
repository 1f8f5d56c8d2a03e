"""Tells the user of something that costs speed."""

import functools
import sys


@functools.cache
def notice(text: str) -> None:
    """One line on standard error, once in a process."""
    print(f"cldelegate: {text}", file=sys.stderr)
