"""TFLite's generated flatbuffer bindings, and the facts about the format that they do not state."""

from __future__ import annotations

import functools
import re
from typing import Any

from ai_edge_litert import schema_py_generated

bindings: Any = schema_py_generated

IDENTIFIER = b"TFL3"
VERSION = 3


def _members(enumeration: type) -> dict[str, int]:
    return {name: value for name, value in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_CODES = _members(bindings.BuiltinOperator)
OPERATOR_NAMES = {code: name for name, code in OPERATOR_CODES.items()}
TYPE_CODES = _members(bindings.TensorType)
TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}

# The types that NumPy has under the same name, and the width in bits of the other numbers.
NUMPY_TYPES = {"BOOL", "COMPLEX64", "COMPLEX128", "FLOAT16", "FLOAT32", "FLOAT64"} | {
    f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}
OPAQUE_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4, "BFLOAT16": 16, "FLOAT8_E4M3FN": 8, "FLOAT8_E5M2": 8}

FIRST_VERSIONS = {"BROADCAST_TO": 2}

# Options tables are split over two unions of an operator. Most are named after their operator.
_TABLES = {
    name.lower(): (union, code, name)
    for union, enumeration in (("", bindings.BuiltinOptions), ("2", bindings.BuiltinOptions2))
    for name, code in _members(enumeration).items()
}
_SHARED_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "L2Norm": "L2_NORMALIZATION",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
    "Conv3D": "CONV_3D_TRANSPOSE",
}


class OptionsTable:
    """Where an operator's options are stored, and what they are called in snake case."""

    def __init__(self, union: str, code: int, name: str) -> None:
        self.union = union  # the suffix of the operator's field: "" or "2"
        self.code = code
        self.type = getattr(bindings, f"{name}T")
        blank = vars(self.type())
        self.attributes = {re.sub("(?=[A-Z])", "_", attribute).lower(): attribute for attribute in blank}
        self.defaults = {option: blank[attribute] for option, attribute in self.attributes.items()}


@functools.cache
def options_table(operator: str) -> OptionsTable | None:
    stem = next((name for name, users in _SHARED_TABLES.items() if operator in users.split()), operator)
    place = _TABLES.get(f"{stem}options".replace("_", "").lower())
    return OptionsTable(*place) if place else None


def default_options(operator: str) -> dict[str, Any]:
    table = options_table(operator)
    return dict(table.defaults) if table else {}


def refers_to_subgraphs(option: str) -> bool:
    return option.endswith(("subgraph_index", "subgraph_indices"))
