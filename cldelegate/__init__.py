"""Runs .tflite models on any OpenCL GPU, behind LiteRT's Interpreter API."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cldelegate.interpreter import (
        Delegate,
        Interpreter,
        InterpreterWithCustomOps,
        OpResolverType,
        SignatureRunner,
        load_delegate,
    )
    from cldelegate.runtime.devices import Device, list_devices

__version__ = "0.1.0"
__all__ = [
    "Delegate",
    "Device",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "list_devices",
    "load_delegate",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the reader and the planner load without OpenCL."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "runtime.devices" if name in ("Device", "list_devices") else "interpreter"
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
