"""TFLite model metadata: what a model says about its inputs and outputs, and the label files packed with it.

LiteRT ships no bindings for this flatbuffer, so the few fields that matter are read by their position in each table.
"""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass

from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table

LABEL_FILE_TYPES = (2, 3)  # TENSOR_AXIS_LABELS, TENSOR_VALUE_LABELS
NORMALIZATION_OPTIONS = 1  # in the union ProcessUnitOptions
BOUNDING_BOX_PROPERTIES, AUDIO_PROPERTIES = 3, 4  # in the union ContentProperties


@dataclass(frozen=True)
class Normalization:
    """value = (pixel - mean) / std, with one number for all channels or one for each."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class TensorMetadata:
    name: str = ""
    normalization: Normalization | None = None
    label_file: str | None = None  # its name in the zip archive that ends the model
    sample_rate: int | None = None
    box_order: tuple[int, ...] = ()  # where a box keeps its left, top, right and bottom


@dataclass(frozen=True)
class Metadata:
    """In the order of the first subgraph's inputs and outputs. Empty for a model that has no metadata."""

    inputs: tuple[TensorMetadata, ...] = ()
    outputs: tuple[TensorMetadata, ...] = ()


def read_metadata(model: bytes) -> Metadata:
    try:
        content = _metadata_buffer(model)
        subgraphs = _Fields.root(content).tables(3) if content else []
        if not subgraphs:
            return Metadata()
        return Metadata(*(tuple(map(_tensor_metadata, subgraphs[0].tables(field))) for field in (2, 3)))
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise ValueError("the model's metadata is damaged") from error


def read_packed_file(model: bytes, name: str) -> bytes | None:
    """A file that the metadata names, or None where the model was saved again without its archive."""
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(model)) as archive, archive.open(name) as file:
            return file.read(2**26)
    except (zipfile.BadZipFile, zlib.error, KeyError):
        return None


def _metadata_buffer(content: bytes) -> bytes | None:
    model = _Fields.root(content)
    for entry in model.tables(6):
        if entry.text(0) == "TFLITE_METADATA":
            buffer = model.tables(4)[entry.number(1, "I")]
            offset, size = buffer.number(1, "Q"), buffer.number(2, "Q")
            return buffer.bytes(0) or content[offset : offset + size]
    return None


def _tensor_metadata(tensor: _Fields) -> TensorMetadata:
    normalizations = [options for unit in tensor.tables(4) if (options := unit.union(0, NORMALIZATION_OPTIONS))]
    label_files = [file.text(0) for file in tensor.tables(6) if file.number(2, "b") in LABEL_FILE_TYPES]
    content = tensor.table(3)
    audio = content.union(0, AUDIO_PROPERTIES) if content else None
    box = content.union(0, BOUNDING_BOX_PROPERTIES) if content else None
    return TensorMetadata(
        name=tensor.text(0),
        normalization=next((Normalization(n.numbers(0, "f"), n.numbers(1, "f")) for n in normalizations), None),
        label_file=next(iter(label_files), None),
        sample_rate=audio.number(0, "I") if audio else None,
        box_order=box.numbers(0, "I") if box else (),
    )


class _Fields:
    """One flatbuffer table. Numbers are described by their `struct` codes."""

    def __init__(self, content: bytes, position: int) -> None:
        self._table = Table(content, position)

    @classmethod
    def root(cls, content: bytes) -> _Fields:
        return cls(content, encode.Get(packer.uoffset, content, 0))

    def _offset(self, field: int) -> int:
        return self._table.Offset(4 + 2 * field)

    def _vector(self, field: int) -> tuple[int, int]:
        offset = self._offset(field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def _follow(self, position: int) -> _Fields:
        return _Fields(self._table.Bytes, self._table.Indirect(position))

    def number(self, field: int, code: str) -> int:
        offset = self._offset(field)
        return struct.unpack_from(f"<{code}", self._table.Bytes, self._table.Pos + offset)[0] if offset else 0

    def numbers(self, field: int, code: str) -> tuple:
        start, length = self._vector(field)
        return struct.unpack_from(f"<{length}{code}", self._table.Bytes, start)

    def text(self, field: int) -> str:
        return self.bytes(field).decode(errors="replace")

    def table(self, field: int) -> _Fields | None:
        offset = self._offset(field)
        return self._follow(self._table.Pos + offset) if offset else None

    def tables(self, field: int) -> list[_Fields]:
        start, length = self._vector(field)
        return [self._follow(start + index * number_types.UOffsetTFlags.bytewidth) for index in range(length)]

    def union(self, field: int, wanted_type: int) -> _Fields | None:
        return self.table(field + 1) if self.number(field, "B") == wanted_type else None

    def bytes(self, field: int) -> bytes:
        start, length = self._vector(field)
        return self._table.Bytes[start : start + length]
