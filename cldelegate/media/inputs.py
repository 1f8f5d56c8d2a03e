"""Reads a file of any supported kind as one of a model's inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cldelegate.media.arrays import fit_shape, fit_table, fit_type
from cldelegate.media.ports import Port, find_port
from cldelegate.media.text import parse_numbers
from cldelegate.schema.metadata import Normalization

if TYPE_CHECKING:
    from cldelegate.media.photo import Photo

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".pcx", ".qoi", ".ico"}
SOUND_SUFFIXES = {".wav", ".wave", ".flac"}
TEXT_SUFFIXES = {".txt", ".csv", ".tsv", ".json"}


@dataclass(frozen=True)
class Source:
    """A file, and the name of the input that it is for. Files without a name fill the inputs in order."""

    path: Path
    name: str | None = None


@dataclass(frozen=True)
class Input:
    array: np.ndarray
    note: str  # how the file was read
    path: Path | None = None
    photo: Photo | None = None


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Makes a failure to read or write a file say which file."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def seeded_inputs(ports: Sequence[Port], seed: int = 0) -> dict[str, Input]:
    """Floats in [0, 1), narrow integers over their range, and 0 or 1 for wide ones, which are usually indices."""
    generator, inputs = np.random.default_rng(seed), {}
    for port in ports:
        if port.dtype.kind in "fc":
            values: np.ndarray = generator.random(port.shape)
        elif port.dtype.kind in "iu" and port.dtype.itemsize <= 2:
            values = generator.integers(np.iinfo(port.dtype).min, np.iinfo(port.dtype).max, port.shape, endpoint=True)
        else:
            values = generator.integers(0, 2, port.shape)
        inputs[port.name] = Input(np.asarray(values).astype(port.dtype), "seeded")
    return inputs


def read_inputs(
    sources: Sequence[Source], ports: Sequence[Port], normalization: Normalization | None = None, bgr: bool = False
) -> dict[str, Input]:
    """A value for every input, by its name."""
    inputs: dict[str, Input] = {}
    for source in sorted(sources, key=lambda source: source.name is None):
        wanted = ports if source.name is None else [find_port(ports, source.name)]
        wanted = [port for port in wanted if port.name not in inputs]
        with naming(source.path):
            if not wanted:
                raise ValueError(f"no input is left for it; the model has {', '.join(map(str, ports))}")
            if source.path.suffix.lower() in (".npy", ".npz"):
                inputs |= _read_numpy(source.path, wanted)
            else:
                inputs[wanted[0].name] = _read_file(source.path, wanted[0], normalization, bgr)
    if missing := [str(port) for port in ports if port.name not in inputs]:
        raise ValueError(f"no file was given for input {', '.join(missing)}; add --input NAME=FILE")
    return {port.name: inputs[port.name] for port in ports}


def _read_file(path: Path, port: Port, normalization: Normalization | None, bgr: bool) -> Input:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        from cldelegate.media.images import image_tensor
        from cldelegate.media.photo import Photo

        photo = Photo.open(path)
        return Input(image_tensor(photo, port, normalization, bgr), "{}x{} image".format(*photo.size), path, photo)
    if suffix in SOUND_SUFFIXES:
        from cldelegate.media.sound import sound_tensor

        return Input(*sound_tensor(path, port), path)
    content = path.read_bytes()
    if suffix in TEXT_SUFFIXES:
        return Input(*fit_type(fit_table(parse_numbers(content, port.size), port), port, typed=False), path)
    if len(content) != port.size * port.dtype.itemsize:
        raise ValueError(
            f"read as raw bytes, because of its name, it holds {len(content)}, "
            f"but input {port} needs {port.size * port.dtype.itemsize}"
        )
    return Input(np.frombuffer(content, port.dtype).reshape(port.shape), "raw bytes", path)


def _read_numpy(path: Path, ports: Sequence[Port]) -> dict[str, Input]:
    """An archive's arrays go to the inputs of the same names. A lone array, or unnamed ones, go in order."""
    arrays = _load_arrays(path)
    pairs = [(port, key) for port in ports for key in arrays if key in (port.name, *port.aliases)]
    if not pairs and (len(arrays) == 1 or list(arrays) == [f"arr_{index}" for index in range(len(ports))]):
        pairs = list(zip(ports, arrays, strict=False))
    if not pairs:
        raise ValueError(f"none of its arrays ({', '.join(arrays)}) is named as input {' or '.join(map(str, ports))}")
    return {port.name: Input(*fit_type(fit_shape(arrays[key], port), port), path) for port, key in pairs}


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    import zipfile
    import zlib

    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"arr_0": loaded} if isinstance(loaded, np.ndarray) else {k: np.asarray(loaded[k]) for k in loaded}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):  # NumPy's own message suggests an unsafe option
            raise ValueError("it is not a NumPy file of plain numbers, and pickled objects are never loaded") from error
        raise ValueError(f"it is a damaged NumPy file: {error}") from error
