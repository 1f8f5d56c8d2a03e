"""Reads the values of options."""

from __future__ import annotations

import math
import re
from pathlib import Path

from cldelegate.graph import Shape
from cldelegate.media.inputs import Source
from cldelegate.schema.metadata import Normalization


def source(text: str) -> Source:
    """[NAME=]FILE. A file's own name may hold an equals sign."""
    name, separator, path = text.partition("=")
    if not separator or Path(text).exists():
        return Source(Path(text).expanduser())
    return Source(Path(path).expanduser(), name)


def shape(text: str) -> tuple[str | None, Shape]:
    """[NAME=]1,224,224,3 or [NAME=]1x224x224x3."""
    name, _, sizes = text.rpartition("=")
    parts = re.split(r"\s*[,xX]\s*|\s+", sizes.strip("[]() "))
    if not all(re.fullmatch(r"[0-9]{1,9}", part) for part in parts):
        raise ValueError(f"--shape takes sizes such as 1,224,224,3 or NAME=1x224x224x3, not '{text}'")
    return name or None, tuple(map(int, parts))


def normalization(mean: str | None, std: str | None) -> Normalization | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise ValueError("give --mean and --std together: a pixel becomes (pixel - mean) / std")
    return Normalization(_numbers("--mean", mean), _numbers("--std", std))


def _numbers(option: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{option} takes a number, or one for each channel with commas between, not '{text}'")
    return numbers
