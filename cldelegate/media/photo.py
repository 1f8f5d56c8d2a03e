"""Image files of every mode and orientation, as the picture that a viewer shows."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

Turn = Image.Transpose
KEEP_AXES = {2: Turn.FLIP_LEFT_RIGHT, 3: Turn.ROTATE_180, 4: Turn.FLIP_TOP_BOTTOM}  # by EXIF orientation
SWAP_AXES = {5: Turn.TRANSPOSE, 6: Turn.ROTATE_270, 7: Turn.TRANSVERSE, 8: Turn.ROTATE_90}


@dataclass(frozen=True)
class Photo:
    """Turning a large photo takes longer than decoding it, so that waits until it has been shrunk."""

    stored: Image.Image  # in 8-bit RGB, or RGBA where the file has transparency
    orientation: int = 1

    @classmethod
    def open(cls, path: Path) -> Photo:
        """A JPEG is decoded in full, since a reduced decoding gives other pixels than a lossless copy of it does."""
        try:
            with path.open("rb") as file:
                image: Image.Image = Image.open(file)
                image.load()
                orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        except UnidentifiedImageError:
            raise ValueError("it is not an image in a format that Pillow reads") from None
        except (SyntaxError, EOFError, IndexError, struct.error, Image.DecompressionBombError) as error:
            raise ValueError(f"the image cannot be decoded: {error}") from error
        if image.mode.startswith(("I", "F")):
            image = _narrow_grey(image)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        return cls(image if image.mode == mode else image.convert(mode), orientation)

    @property
    def size(self) -> tuple[int, int]:
        return self._swapped(self.stored.size)

    def upright(self) -> Image.Image:
        """A new RGB image, at full size."""
        return self._turned(_on_white(self.stored)).copy()

    def resized(self, size: tuple[int, int], mode: str) -> Image.Image:
        """A large photo is first averaged in blocks. They divide its sides, so it makes no odds when it is turned."""
        image = self.stored if mode == "RGBA" else _on_white(self.stored)
        width, height = map(_block_length, image.size, self._swapped(size))
        return self._turned(image.reduce((width, height))).convert(mode).resize(size, Image.Resampling.BILINEAR)

    def _swapped(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self.orientation in SWAP_AXES else size

    def _turned(self, image: Image.Image) -> Image.Image:
        turn = (KEEP_AXES | SWAP_AXES).get(self.orientation)
        return image if turn is None else image.transpose(turn)


def _block_length(length: int, wanted: int) -> int:
    """The largest divisor of `length` that leaves twice the pixels that are wanted."""
    return next((block for block in range(length // (2 * wanted or 1), 1, -1) if length % block == 0), 1)


def _on_white(image: Image.Image) -> Image.Image:
    """So that colours hidden under transparency play no part."""
    if image.mode != "RGBA":
        return image
    background = Image.new("RGB", image.size, "white")
    background.paste(image, mask=image)
    return background


def _narrow_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey at 255 instead of scaling it."""
    if not image.mode.startswith("I;16") and (image.mode, image.format) != ("I", "PPM"):
        raise ValueError("an image of 32-bit numbers has no known white; save it with 8 or 16 bits, or as .npy")
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
