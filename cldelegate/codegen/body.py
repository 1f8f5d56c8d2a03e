"""The text of one C function, built a value at a time."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cldelegate.codegen.index import Index, per_lane
from cldelegate.codegen.templates import template, vector_suffix


@dataclass(frozen=True)
class Value:
    """A C expression. `type` is its element's: float, int, uint or long. A width of 1 is the same in every lane."""

    code: str
    type: str
    width: int = 1

    def __str__(self) -> str:
        return self.code

    @property
    def vector_type(self) -> str:
        return self.type + vector_suffix(self.width)

    def named(self, name: str) -> Value:
        """A C variable of the same type."""
        return Value(name, self.type, self.width)

    def part(self, start: int, width: int = 1) -> Value:
        if self.width in (1, width):
            return self
        return Value(f"{self.code}.s{''.join(f'{start + i:x}' for i in range(width))}", self.type, width)

    def widened(self, width: int) -> Value:
        return self if self.width == width else Value(f"(({self.type}{width})({self.code}))", self.type, width)


def literal(number: float, type: str) -> Value:
    """A number that is part of the source. Numbers from a model go through `Body.number`."""
    if type != "float":
        return Value(f"(({type}){int(number) % 2**64:#x}UL)" if type == "long" else f"(({type}){int(number)})", type)
    if np.isfinite(number):
        return Value(f"({float(np.float32(number))!r}f)", type)
    return Value(f"as_float({int(np.float32(number).view(np.uint32)):#x}u)", type)


class Body:
    """Each expression is computed once in a block. Arguments keep the text free of a layer's own numbers and
    addresses, so that layers of the same shape share one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.head: list[str] | None = None  # where settled indices go, if they are to be computed first
        self._names = itertools.count()
        self.parameters: list[str] = []
        self.arguments: list[object] = []
        self.known: ChainMap[Hashable, Any] = ChainMap()
        self._parameter_names: dict[Hashable, str] = {}

    def line(self, text: str) -> None:
        if text.startswith("}"):
            self.known = self.known.parents
        self.lines.append("    " * len(self.known.maps) + text)
        if text.endswith("{"):
            self.known = self.known.new_child()

    def render(self, name: str, **context: object) -> None:
        """Appends a template. What its expressions compute is placed before the line that they stand in."""
        unfinished = ""
        for chunk in template(name).generate(scope=self, **context):
            unfinished += chunk
            if "\n" not in chunk:
                continue
            *finished, unfinished = unfinished.split("\n")
            if finished and finished[-1].lstrip().startswith("#pragma"):  # it must stay next to its loop
                unfinished = f"{finished.pop()}\n{unfinished}"
            for text in filter(None, map(str.strip, finished)):
                self.line(text)

    def parameter(self, key: Hashable, declaration: str, argument: object) -> str:
        if key not in self._parameter_names:
            self._parameter_names[key] = name = f"p{len(self.parameters)}"
            self.parameters.append(f"{declaration} {name}")
            self.arguments.append(argument)
        return self._parameter_names[key]

    def number(self, number: float, type: str, key: Hashable = None) -> Value:
        """A number from the model. Calls with the same key and number share a parameter."""
        if type == "long":
            return literal(number, type)
        bits = int(np.float32(number).view(np.int32)) if type == "float" else (int(number) + 2**31) % 2**32 - 2**31
        return Value(f"as_{type}({self.parameter((key, bits), 'int', bits)})", type)

    def bind(self, code: str, type: str, width: int = 1, section: list[str] | None = None) -> Value:
        """Here, or in a section of lines that will stand before all others."""
        if (code, type, width) not in self.known:
            value = Value(f"v{next(self._names)}", type, width)
            lines, known = (self.lines, self.known) if section is None else (section, self.known.maps[-1])
            known[code, type, width] = value
            lines.append("    " * (len(self.known.maps) if section is None else 1))
            lines[-1] += f"const {value.vector_type} {value} = {code};"
        return self.known[code, type, width]

    def compute(self, type: str, expression: str, *operands: Value) -> Value:
        """`expression` has {0}, {1}, ... for the operands and `$` for the width, as in "convert_float$({0})"."""
        width = max((operand.width for operand in operands), default=1)
        code = expression.replace("$", vector_suffix(width)).format(*(each.widened(width) for each in operands))
        return self.bind(code, type, width)

    def convert(self, value: Value, type: str) -> Value:
        return value if value.type == type else self.compute(type, f"convert_{type}$({{0}})", value)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        mask = self.convert(condition, "long") if chosen.type == "long" else condition
        return self.compute(chosen.type, "{0} != 0 ? {1} : {2}", mask, chosen, otherwise)

    def vector(self, components: Sequence[Value]) -> Value:
        if len(set(components)) == 1:
            return components[0]
        type, width = components[0].type, len(components)
        return self.bind(f"({type}{width})({', '.join(map(str, components))})", type, width)

    def text(self, index: Index) -> str:
        assert index.width == 1
        terms = []
        for atom, factor in index.terms.items():
            name = atom.template
            if atom.operands:
                if atom not in self.known:
                    code = atom.template.format(*map(self.text, atom.operands))
                    self.known[atom] = self.bind(code, "int", 1, self.head if atom.is_settled else None)
                name = self.known[atom].code
            terms.append(name if factor == 1 else f"{name} * {factor}")
        return " + ".join([*terms, str(index.constant)] if index.constant or not terms else terms)

    def value_of(self, index: Index) -> Value:
        start = index.at_lane(0)
        steps = [index.at_lane(i) - start for i in range(index.width)]
        if index.width > 1 and start.terms and not any(step.terms for step in steps):
            offsets = self.vector([literal(step.constant, "int") for step in steps])
            return self.compute("int", "{0} + {1}", self.value_of(start), offsets)
        return self.vector([self.bind(self.text(index.at_lane(i)), "int") for i in range(index.width)])

    def index_of(self, value: Value, count: int) -> Index:
        """A run-time int as an index. The caller has made sure that it lies in range(count)."""
        value = self.bind(value.code, "int", value.width)
        return per_lane([value.part(i).code for i in range(value.width)], 0, count - 1)
