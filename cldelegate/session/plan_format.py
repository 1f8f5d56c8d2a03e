"""Plans as bytes: a JSON header, then the arrays that it points to. Decoding can build nothing but a plan."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import numpy as np

from cldelegate import plan as plan_module
from cldelegate.plan import Plan

_ALIGNMENT = 64
_LENGTH_BYTES = 8
_CLASSES: dict[str, Any] = {name: kind for name, kind in vars(plan_module).items() if dataclasses.is_dataclass(kind)}


def encode(plan: Plan, model: bytes) -> bytes:
    """`model`, the user's file, is left out where the plan holds it."""
    chunks: list[bytes] = []
    size = 0

    def attach(content: bytes) -> list[int]:
        nonlocal size
        start = size
        chunks.extend([content, bytes(-len(content) % _ALIGNMENT)])
        size += len(content) + len(chunks[-1])
        return [start, start + len(content)]

    def describe(value: Any) -> Any:
        """A JSON scalar, or a list whose first item says what the rest is."""
        if isinstance(value, np.ndarray):
            return ["array", value.dtype.str, value.shape, *attach(value.tobytes())]
        if value is model:
            return ["model"]
        if isinstance(value, bytes):
            return ["bytes", *attach(value)]
        if isinstance(value, dict):
            return ["dict", *map(describe, value.items())]
        if isinstance(value, tuple | list):
            return [type(value).__name__, *map(describe, value)]
        if dataclasses.is_dataclass(value):
            return [type(value).__name__, *(describe(getattr(value, f.name)) for f in dataclasses.fields(value))]
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps(describe(plan), separators=(",", ":")).encode()
    header += b" " * (-(_LENGTH_BYTES + len(header)) % _ALIGNMENT)
    return b"".join([len(header).to_bytes(_LENGTH_BYTES, "little"), header, *chunks])


def decode(content: memoryview, model: bytes) -> Plan:
    header_end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    attached = content[header_end:]

    def rebuild(value: Any, copy: bool = True) -> Any:
        if not isinstance(value, list):
            return value
        kind, *rest = value
        if kind == "array":
            dtype, shape, start, end = rest
            array = np.frombuffer(attached[start:end], dtype).reshape(shape)
            return array.copy() if copy else array
        if kind == "model":
            return model
        if kind == "bytes":
            return bytes(attached[rest[0] : rest[1]])
        # Weights are dropped after upload, so only they may be views, which keep all of `content` alive.
        items = [rebuild(item, copy=kind != "Block") for item in rest]
        containers: dict[str, Any] = {"dict": dict, "tuple": tuple, "list": list}
        return containers[kind](items) if kind in containers else _CLASSES[kind](*items)

    plan: Plan = rebuild(json.loads(bytes(content[_LENGTH_BYTES:header_end])))
    return plan
