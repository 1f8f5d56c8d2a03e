"""Operators: their names, operands and options."""

from __future__ import annotations

from typing import Any

import numpy as np

from cldelegate.graph import Node, Tensor
from cldelegate.reader import limits
from cldelegate.reader.custom import decode_custom_options
from cldelegate.reader.source import Source
from cldelegate.schema import tflite


def read_operator_code(source: Source, table: Any) -> tuple[str, int, bool]:
    """The name, the version, and whether it is a custom operator."""
    code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
    if code not in tflite.OPERATOR_NAMES:
        raise ValueError(f"operator code {code} is unknown: the file is corrupted, or needs a newer ai-edge-litert")
    if tflite.OPERATOR_NAMES[code] != "CUSTOM":
        return tflite.OPERATOR_NAMES[code], table.Version(), False
    name = source.text(table.CustomCode())
    if not name or name in tflite.OPERATOR_CODES:
        raise ValueError(f"a custom operator needs a name of its own, not {name!r}")
    return name, table.Version(), True


def read_operator(
    source: Source, table: Any, index: int, codes: list[tuple[str, int, bool]], tensors: list[Tensor]
) -> Node:
    if (code := table.OpcodeIndex()) >= len(codes):
        raise ValueError(f"node number {index}: operator code index {code} is out of range: there are {len(codes)}")
    name, version, is_custom = codes[code]
    node = Node(name, [], [], index=index, version=version)
    try:
        node.inputs = [None if i == -1 else _pick(tensors, i) for i in _indices(source, table, "Inputs")]
        node.outputs = read_tensor_list(source, table, "Outputs", tensors)
        node.intermediates = tuple(read_tensor_list(source, table, "Intermediates", tensors))
        if is_custom:
            stored = source.small_vector(table, "CustomOptions")
            if not stored.size:
                stored = source.span(table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
                source.spend("bytes of custom options", stored.size, len(source.content))
            node.custom_options = stored.tobytes()
            node.options = decode_custom_options(name, node.custom_options)
        else:
            node.options = _builtin_options(source, name, table)
        if name == "RESHAPE" and (sizes := node.optional_input(1)) and (len(sizes.shape), sizes.dtype) != (1, np.int32):
            del node.inputs[1:]  # old files have a dummy here, and the shape in the options
    except ValueError as error:
        raise ValueError(f"{node}: {error}") from None
    return node


def read_tensor_list(source: Source, table: Any, field: str, tensors: list[Tensor]) -> list[Tensor]:
    return [_pick(tensors, index) for index in _indices(source, table, field)]


def _indices(source: Source, table: Any, field: str) -> list[int]:
    indices = source.vector(table, field)
    limits.check_count(field.lower(), indices.size, limits.MAX_OPERANDS)
    source.spend("operands", indices.size, 4 * limits.MAX_TENSORS)
    return list(indices.tolist())


def _pick(tensors: list[Tensor], index: int) -> Tensor:
    if not 0 <= index < len(tensors):
        raise ValueError(f"tensor index {index} is out of range: there are {len(tensors)} tensors")
    return tensors[index]


def _builtin_options(source: Source, name: str, operator: Any) -> dict[str, Any]:
    layout = tflite.options_table(name)
    if layout is None or not layout.attributes:
        return {}
    table = getattr(operator, f"BuiltinOptions{layout.union}")()
    if table is None or getattr(operator, f"BuiltinOptions{layout.union}Type")() != layout.code:
        # Without the table LiteRT takes zeros, not the schema's defaults.
        return {option: None if value is None else type(value)() for option, value in layout.defaults.items()}
    stored = layout.type.InitFromBuf(table.Bytes, table.Pos)
    options = {option: getattr(stored, attribute) for option, attribute in layout.attributes.items()}
    for option, value in options.items():
        if isinstance(value, np.ndarray | bytes):
            source.spend("values in options", len(value), 2**24 + len(source.content))
        if isinstance(value, np.ndarray):
            options[option] = tuple(value.tolist())
    return options
