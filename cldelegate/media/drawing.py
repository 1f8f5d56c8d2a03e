"""Answers as pictures."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cldelegate.media.answers import Answer, Finding, Reading, class_map
from cldelegate.media.photo import Photo
from cldelegate.media.ports import Port
from cldelegate.schema.metadata import Normalization

USUAL_SCALINGS = (Normalization((0,), (255,)), Normalization((127.5,), (127.5,)), Normalization((0,), (1,)))


def draw(
    answers: Sequence[Answer],
    reading: Reading,
    outputs: Mapping[str, np.ndarray],
    photo: Photo | None,
) -> Image.Image:
    """The first answer that is a picture. Boxes and masks are drawn on `photo`."""
    for answer in answers:
        if answer.kind == "detections":
            return _boxes(answer.findings, photo.upright() if photo else Image.new("RGB", (512, 512)))
        port = next(port for port in reading.ports if port.name == answer.output)
        grid = reading.grid(port, outputs[port.name])
        if grid is not None and answer.kind == "mask":
            return _mask(class_map(grid), photo)
        if grid is not None:
            return _image(grid, port, reading)
    shapes = ", ".join(str(list(array.shape)) for array in outputs.values())
    raise ValueError(f"no output ({shapes}) is an image, a mask or detections; write a .npz file instead")


def save(picture: Image.Image, file: IO[bytes], suffix: str) -> None:
    """PNG's usual compression takes several times as long on a large photo, and saves little."""
    picture.save(file, Image.registered_extensions()[suffix], compress_level=1, quality=90)


def _colour(index: int) -> tuple[int, ...]:
    golden_angle = 0.381966  # of a turn, which keeps the hues of nearby classes apart
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * golden_angle % 1, 0.75, 1))


def _boxes(findings: Sequence[Finding], picture: Image.Image) -> Image.Image:
    pen, line = ImageDraw.Draw(picture), max(2, max(picture.size) // 250)
    font = ImageFont.load_default(7 * line)
    for finding in reversed(findings):
        corners = np.clip(np.nan_to_num(finding.box or ()), 0, 1).reshape(2, 2) * (np.array(picture.size) - 1)
        left, top, right, bottom = np.sort(corners, axis=0).ravel().tolist()
        pen.rectangle((left, top, right, bottom), outline=_colour(finding.index), width=line)
        caption, anchor = f"{finding.label or finding.index} {finding.score:.2f}", (left + line, top)
        pen.rectangle(pen.textbbox(anchor, caption, font, stroke_width=line), fill=_colour(finding.index))
        pen.text(anchor, caption, "black", font)
    return picture


def _mask(classes: np.ndarray, photo: Photo | None) -> Image.Image:
    """Class 0 is black, so it darkens the photo where the others tint it."""
    palette = np.array([(0, 0, 0), *map(_colour, range(1, 256))], np.uint8)
    mask = Image.fromarray(palette[classes % 256])
    return Image.blend(photo.upright(), mask.resize(photo.size, Image.Resampling.NEAREST), 0.5) if photo else mask


def _image(grid: np.ndarray, port: Port, reading: Reading) -> Image.Image:
    grid = np.nan_to_num(grid.astype(np.float32), posinf=0, neginf=0)
    scaling = port.metadata.normalization
    if not (scaling and _suits(scaling, grid)):
        scaling = _likely_scaling(grid, reading)
    pixels = np.clip(np.rint(_pixels(grid, scaling)), 0, 255).astype(np.uint8)
    return Image.fromarray((pixels[..., ::-1] if reading.bgr else pixels).squeeze())


def _likely_scaling(grid: np.ndarray, reading: Reading) -> Normalization:
    """Like the input's, else the first usual one that holds the values, else from their least to their greatest."""
    low, high = float(grid.min()), float(grid.max())
    if grid.shape[2] == 1 and low >= 0 and high <= 1:
        return USUAL_SCALINGS[0]  # a matte, whatever the input's range
    sample = grid[:: len(grid) // 64 + 1]
    for scaling in (reading.normalization, *map(_input_scaling, reading.input_ports), *USUAL_SCALINGS):
        if scaling and _suits(scaling, grid):
            pixels = _pixels(sample, scaling)
            if ((pixels > -32) & (pixels < 288)).mean() > 0.95 and (pixels.max() > 2 or high < 2 / 255):
                return scaling
    gain = 255 / ((high - low) or 1)
    return Normalization((-low * gain,), (gain,))


def _input_scaling(port: Port) -> Normalization | None:
    if port.metadata.normalization or not port.scale or port.dtype.itemsize > 1:
        return port.metadata.normalization
    return Normalization((port.zero_point - np.iinfo(port.dtype).min,), (1 / port.scale,))


def _suits(scaling: Normalization, grid: np.ndarray) -> bool:
    return {len(scaling.mean), len(scaling.std)} <= {1, grid.shape[2]}


def _pixels(grid: np.ndarray, scaling: Normalization) -> np.ndarray:
    return grid * np.array(scaling.std, np.float32) + np.array(scaling.mean, np.float32)
