"""Builds the small model of one operator case, with random scales and inputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from builder import Builder, random_array

from cldelegate.graph import Graph
from cldelegate.writer import write_model

NARROW = ("int8", "uint8", "int16")
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -1.5, 2.5, 1e30, -90.0, 6.0])


class Case(NamedTuple):
    operator: str
    format: str
    build: Callable
    label: str


class Maker(Builder):
    """A model of one operator in one format, with values for its inputs."""

    def __init__(self, case, seed):
        super().__init__(seed)
        self.name, self.dtype, self.values = case.operator, np.dtype(case.format), []
        self.outputs = case.build(self)
        self.outputs = self.outputs if isinstance(self.outputs, list) else [self.outputs]

    def grid(self, reach=8.0, dtype=None):
        """A random quantization for values of about +-reach, if the type takes one."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.name not in NARROW:
            return None
        middle = 128 * (dtype == np.uint8)
        zero = 0 if dtype == np.int16 else middle + int(self.generator.integers(-40, 40))
        return reach * self.generator.uniform(0.6, 1.4) / 2 ** (8 * dtype.itemsize - 1), zero

    def data(self, shape, dtype=None, special=0.1):
        """Floats get NaN, infinities and ties in the share `special` of their elements."""
        values = random_array(self.generator, shape, dtype or self.dtype)
        if values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                odd = self.generator.choice(SPECIAL, shape).astype(values.dtype)
            values = np.where(self.generator.random(shape) < special, odd, values * 3)
        return values

    def given(self, values, grid=None):
        """An input with these values. Lists become int32."""
        values = np.asarray(values, np.int32 if isinstance(values, list) else None)
        self.values.append(values)
        return self.input(values.shape, values.dtype, grid)

    def x(self, *shape, dtype=None, special=0.1, grid=None, plain=False):
        return self.given(self.data(shape, dtype, special), None if plain else grid or self.grid(dtype=dtype))

    def like(self, other, *shape):
        return self.x(*shape, grid=other.quantization)

    def weights(self, *shape, dtype=None, grid=None):
        return self.constant(self.data(shape, dtype, 0), quantization=grid or self.grid(dtype=dtype))

    def nonzero(self, *shape, grid=None):
        values, zero = self.data(shape), grid[1] if grid else 0
        return self.given(np.where(values == zero, zero + 1, values).astype(self.dtype), grid)

    def __call__(self, *inputs, **options):
        """The operator, whose output is quantized like its input."""
        return self.op(self.name, list(inputs), **options)

    def rescaled(self, *inputs, reach=8.0, **options):
        return self(*inputs, quantization=self.grid(reach), **options)


def side_by_side(makers):
    """One model that holds them all, and the values of its inputs."""
    nodes, inputs, outputs, values = (
        [item for maker in makers for item in getattr(maker, part)] for part in ("nodes", "inputs", "outputs", "values")
    )
    return write_model(Graph(nodes, inputs, outputs)), values
