"""Photos to input tensors."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from cldelegate.media.photo import Photo
from cldelegate.media.ports import Port, image_layout
from cldelegate.schema.metadata import Normalization

MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def image_tensor(photo: Photo, port: Port, normalization: Normalization | None, bgr: bool = False) -> np.ndarray:
    """Stretched to the input's size, unless the model leaves the size open. Each item of a batch gets the picture."""
    layout = image_layout(port.shape)
    if layout is None:
        for channels in (1, 3):  # a flattened image, as a dense first layer takes, has to be of the right size
            if len(port.shape) <= 2 and port.size == math.prod(photo.size) * channels:
                folded = dataclasses.replace(port, shape=(*photo.size[::-1], channels), free_axes=())
                return image_tensor(photo, folded, normalization, bgr).reshape(port.shape)
        raise ValueError(f"input {port} is not shaped like an image")
    shape, channels = list(port.shape), port.shape[layout.channels]
    for axis, length in zip((layout.columns, layout.rows), photo.size, strict=True):
        if axis in port.free_axes:
            shape[axis] = length
    pixels = np.atleast_3d(np.asarray(photo.resized((shape[layout.columns], shape[layout.rows]), MODES[channels])))
    if bgr and channels >= 3:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    values = _scale(pixels, port, normalization)
    return np.broadcast_to(values.transpose(2, 0, 1) if layout.channels_first else values, shape).copy()


def _scale(pixels: np.ndarray, port: Port, normalization: Normalization | None) -> np.ndarray:
    normalization = normalization or _stated_normalization(port, pixels.shape[-1])
    if normalization is not None:
        return port.stored(_normalized(pixels, port, normalization))
    if port.dtype == np.int8:
        return (pixels.astype(np.int16) - 128).astype(np.int8)
    if port.dtype == np.uint8 or (port.dtype.kind in "iu" and not port.scale):
        return pixels.astype(port.dtype)
    raise ValueError(
        f"the model does not say how pixels are scaled for input {port}; give --mean and --std "
        "(127.5 and 127.5 for -1..1, 0 and 255 for 0..1, 0 and 1 for 0..255)"
    )


def _stated_normalization(port: Port, channels: int) -> Normalization | None:
    """The metadata's, except where a uint8 input takes pixels as they are, as TFLite's convention has it.

    That is where it has no scale, where the scale all but undoes the normalization, or where the two do not agree.
    """
    stated = port.metadata.normalization
    if stated is None or port.dtype != np.uint8:
        return stated
    if not port.scale:
        return None
    extremes = np.array([[0], [255]]).repeat(channels, axis=1)
    steps = _normalized(extremes, port, stated) / port.scale + port.zero_point
    return stated if np.abs(steps - extremes).max() > 2 and steps.min() > -32 and steps.max() < 288 else None


def _normalized(pixels: np.ndarray, port: Port, normalization: Normalization) -> np.ndarray:
    mean, std = (np.array(numbers, np.float32) for numbers in (normalization.mean, normalization.std))
    if {mean.size, std.size} - {1, pixels.shape[-1]} or not std.all():
        raise ValueError(f"input {port} needs one mean and one non-zero std, or one of each for every channel")
    return (pixels - mean) / std
