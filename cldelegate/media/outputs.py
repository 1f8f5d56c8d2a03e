"""Writes files whole or not at all, and never over a file that the run reads."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from cldelegate.media.answers import Answer, Reading
from cldelegate.media.inputs import naming
from cldelegate.media.text import printable

if TYPE_CHECKING:
    from cldelegate.media.photo import Photo

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm")


def check_formats(destinations: Iterable[Path]) -> None:
    for path in destinations:
        if path.suffix.lower() not in (".npz", ".npy", *PICTURE_SUFFIXES):
            raise ValueError(f"{path}: an output's name must end in .npz, .npy or {', '.join(PICTURE_SUFFIXES)}")


def check_destinations(destinations: Iterable[Path], sources: Iterable[Path]) -> None:
    """Files are compared by identity, so that links and other spellings of a path are seen through."""
    read = {_identity(path) for path in sources if path.exists()}
    written = set()
    for path in destinations:
        if path.exists() and _identity(path) in read:
            raise ValueError(f"{path}: it is an input of this run, so it will not be overwritten")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path}: it is not a regular file, so it will not be replaced")
        if path.resolve() in written:
            raise ValueError(f"{path}: two results would be written to it")
        written.add(path.resolve())


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def write_whole(path: Path, content: bytes) -> None:
    target = path.resolve()
    partial = target.with_name(f".clrun-{os.urandom(8).hex()}.partial")
    with naming(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def encode(
    path: Path,
    outputs: Mapping[str, np.ndarray],
    answers: Sequence[Answer],
    reading: Reading,
    photo: Photo | None = None,
) -> bytes:
    """The content of the kind of file that the path's suffix asks for."""
    buffer, suffix = io.BytesIO(), path.suffix.lower()
    if suffix == ".npz":
        import zipfile

        with zipfile.ZipFile(buffer, "w") as archive:  # np.savez would take an output named "file" for its argument
            for name, array in outputs.items():
                with archive.open(f"{_member_name(name)}.npy", "w", force_zip64=True) as member:
                    _save(member, array)
    elif suffix == ".npy":
        if len(outputs) != 1:
            raise ValueError(f"a .npy file holds one array, but the model has {len(outputs)} outputs; use .npz")
        _save(buffer, *outputs.values())
    else:
        from cldelegate.media import drawing

        drawing.save(drawing.draw(answers, reading, outputs, photo), buffer, suffix)
    return buffer.getvalue()


def _member_name(name: str) -> str:
    """Unchanged, unless unpacking the archive would then write outside its folder."""
    name = printable(name)
    return name.replace("/", "_") if name.startswith("/") or ".." in name.split("/") else name


def _save(file: IO[bytes], array: np.ndarray) -> None:
    np.save(file, array.astype(bytes) if array.dtype == object else array, allow_pickle=False)
