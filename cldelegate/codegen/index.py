"""Integer expressions with known bounds, for addresses and conditions.

Operators describe one element at a time. An index that contains `lane(4)` stands for four elements, and its
simplified form tells whether they are adjacent (a vector load), the same (a broadcast) or scattered.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

_LANE = "lane"
_SETTLED = (_LANE, "tile", "item")
_QUOTIENT = "(int)((uint)({0}) / {1}u)"
_REMAINDER = "(int)((uint)({0}) % {1}u)"


class Atom:
    """A term that is not linear: C text with a place for each operand. Both bounds are inclusive."""

    __slots__ = ("_hash", "_key", "high", "is_settled", "low", "operands", "rebuild", "template", "width")

    def __init__(
        self,
        template: str,
        operands: tuple[Index, ...],
        low: int,
        high: int,
        rebuild: Callable[..., Index] | None = None,  # from other operands, simplified
    ) -> None:
        self.template, self.operands, self.low, self.high = self._key = template, operands, low, high
        self.rebuild, self._hash = rebuild, hash(self._key)
        self.width: int = high + 1 if template == _LANE else max([1, *(each.width for each in operands)])
        self.is_settled: bool = (  # known when a task begins
            "{" in template and all(each.is_settled for each in operands) if operands else template in _SETTLED
        )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self._key == other._key


class Index:
    """constant + sum(coefficient * atom). Division and remainder round down, as Python's do."""

    __slots__ = ("_hash", "constant", "high", "low", "terms", "width")

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        self.constant = low = high = int(constant)
        self.terms: dict[Atom, int] = {}
        self.width, self._hash = 1, 0
        for atom, factor in terms:
            if factor:
                self.terms[atom] = factor
                low += factor * (atom.low if factor > 0 else atom.high)
                high += factor * (atom.high if factor > 0 else atom.low)
                if atom.width > self.width:
                    self.width = atom.width
        self.low, self.high = low, high

    @property
    def is_settled(self) -> bool:
        return all(atom.is_settled for atom in self.terms)

    def __hash__(self) -> int:
        self._hash = self._hash or hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return not self.terms and self.constant == other
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.constant + other, self.terms.items()) if other else self
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Index(self.constant + other.constant, terms.items())

    def __mul__(self, scale: int) -> Index:
        if (scale := int(scale)) == 1:
            return self
        return Index(self.constant * scale, [(atom, factor * scale) for atom, factor in self.terms.items()])

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        divisor = int(divisor)
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole, rest
        for step in sorted({math.gcd(factor, divisor) for factor in rest.terms.values()} - {1}, reverse=True):
            coarse, fine = rest._split(step)
            if fine.high < step:
                quotient, remainder = divmod(coarse, divisor // step)
                return whole + quotient, remainder * step + fine
        operands = (rest, Index(divisor))
        quotient = _of(Atom(_QUOTIENT, operands, 0, rest.high // divisor, lambda x, d: x // d.constant))
        return whole + quotient, _of(Atom(_REMAINDER, operands, 0, divisor - 1, lambda x, d: x % d.constant))

    def _split(self, step: int) -> tuple[Index, Index]:
        """self = whole * step + rest, where the lowest value of rest lies in [0, step)."""
        rest = Index(self.constant, (term for term in self.terms.items() if term[1] % step))
        shift = rest.low // step
        whole = Index(shift, ((atom, factor // step) for atom, factor in self.terms.items() if factor % step == 0))
        return whole, rest - shift * step

    @property
    def alignment(self) -> int:
        """A number that divides every value; 0 if the only value is 0."""
        return math.gcd(self.constant, *self.terms.values())

    @property
    def vector_start(self) -> Index | None:
        """The first lane's index, if the lanes are adjacent."""
        start = self - lane(self.width) if self.width > 1 else self
        return start if start.width == 1 else None

    def at_lane(self, position: int) -> Index:
        if self.width == 1:
            return self
        result = Index(self.constant, (term for term in self.terms.items() if term[0].width == 1))
        for atom, factor in self.terms.items():
            if atom.template == _LANE:
                result += position * factor
            elif atom.width > 1:
                assert atom.rebuild is not None
                result += atom.rebuild(*(operand.at_lane(position) for operand in atom.operands)) * factor
        return result


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else Index(value)


def _of(atom: Atom) -> Index:
    return Index(atom.low) if atom.low == atom.high else Index(0, [(atom, 1)])


def variable(name: str, count: int) -> Index:
    """A C variable whose values lie in range(count)."""
    return _of(Atom(name, (), 0, count - 1))


def lane(width: int) -> Index:
    return _of(Atom(_LANE, (), 0, width - 1))


def per_lane(components: Sequence[str], low: int, high: int) -> Index:
    """An index that is only known at run time, from one C expression for each lane."""

    def component(position: Index) -> Index:
        return _of(Atom(components[position.constant], (), low, high))

    if len(components) == 1:
        return component(Index(0))
    return _of(Atom(" ".join(components), (lane(len(components)),), low, high, component))


def minimum(first: Index | int, second: Index | int) -> Index:
    first, second = as_index(first), as_index(second)
    difference = first - second
    if difference.high <= 0 or difference.low >= 0:
        return first if difference.high <= 0 else second
    step = math.gcd(first.alignment, second.alignment)
    if step > 1:  # keeps the alignment visible
        return minimum(first // step, second // step) * step
    low, high = min(first.low, second.low), min(first.high, second.high)
    return _of(Atom("min({0}, {1})", (first, second), low, high, minimum))


def maximum(first: Index | int, second: Index | int) -> Index:
    return -minimum(-as_index(first), -as_index(second))


def inside(index: Index, extent: int) -> Index:
    """1 where 0 <= index < extent, else 0."""
    if index.high < 0 or index.low >= extent or (index.low >= 0 and index.high < extent):
        return Index(0 <= index.low < extent)
    if _whole_vectors(index, extent):
        return inside(index // index.width, extent // index.width)
    return _of(Atom("(uint)({0}) < {1}u", (index, Index(extent)), 0, 1, lambda x, e: inside(x, e.constant)))


def confined(index: Index, extent: int) -> Index:
    """`index` where it lies in range(extent), and elsewhere some value that does."""
    if _whole_vectors(index, extent):
        vector, position = divmod(index, index.width)
        return confined(vector, extent // index.width) * index.width + position
    return maximum(minimum(index, extent - 1), 0)


def _whole_vectors(index: Index, extent: int) -> bool:
    """Whether all lanes lie on the same side of both ends of range(extent)."""
    return index.width > 1 and extent % index.width == 0 and (index // index.width).width == 1


def every(*conditions: Index) -> Index:
    """1 where all conditions are 1."""
    open_conditions = tuple(dict.fromkeys(condition for condition in conditions if condition != 1))
    if not open_conditions or any(condition == 0 for condition in open_conditions):
        return Index(not open_conditions)
    if len(open_conditions) == 1:
        return open_conditions[0]
    return _of(Atom(" & ".join(f"({{{i}}})" for i in range(len(open_conditions))), open_conditions, 0, 1, every))


def unravel(index: Index, shape: Sequence[int]) -> list[Index]:
    """The coordinates of a row-major position, which must lie inside the shape."""
    coordinates = []
    for extent in reversed(shape[1:]):
        index, coordinate = divmod(index, extent)
        coordinates.append(coordinate)
    return [index, *reversed(coordinates)][: len(shape)]


def ravel(coordinates: Sequence[Index | int], shape: Sequence[int]) -> Index:
    """The row-major position of some coordinates. Those that `unravel` made are joined again."""
    position = Index(0)
    for coordinate, extent in zip(coordinates, shape, strict=True):
        position = _rejoined(position * extent + coordinate)
    return position


def _rejoined(index: Index) -> Index:
    """x // d * d + x % d is x."""
    for atom, factor in index.terms.items():
        if atom.template == _REMAINDER:
            whole, divisor = atom.operands[0], atom.operands[1].constant
            quotient = Atom(_QUOTIENT, atom.operands, 0, whole.high // divisor)
            if index.terms.get(quotient) == factor * divisor:
                return index + (whole - _of(atom) - _of(quotient) * divisor) * factor
    return index
