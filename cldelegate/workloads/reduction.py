"""Folds many terms into each element of the output."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, inside, lane
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.codegen.target import Target
from cldelegate.graph import Tensor
from cldelegate.workloads.sweep import Effort, Sweep, ceil_div, vector_width

type Term = Callable[[Scope, Index, Index], Value]  # from an index in the output, and the number of the term
LOADS_IN_FLIGHT = 8


@dataclass(frozen=True)
class Fold:
    """An associative and commutative expression of {0} and {1}, and the value that it ignores."""

    combine: str
    neutral: float

    def combined(self, scope: Scope, first: Value, second: Value) -> Value:
        return scope.compute(first.type, self.combine, first, second)

    def with_tail(self, scope: Scope, total: Value, tail: Value, fresh: int) -> Value:
        """`tail` overlaps the vector before it, and only its last `fresh` lanes count."""
        is_repeated = scope.value_of(inside(lane(total.width), total.width - fresh))
        return self.combined(scope, total, scope.select(is_repeated, literal(self.neutral, total.type), tail))

    def across_lanes(self, scope: Scope, value: Value) -> Value:
        while value.width > 1:
            half = value.width // 2
            value = self.combined(scope, value.part(0, half), value.part(half, half))
        return value


class Reduction(Sweep):
    """`columns` adjacent outputs read adjacent inputs. Where it is 1, adjacent terms are expected to."""

    kind = "reduction"
    template = "reduction.cl"
    inlines_inputs = True

    def __init__(
        self, inputs: Sequence[Tensor], output: Tensor, count: int, term: Term, fold: Fold, columns: int
    ) -> None:
        super().__init__(tuple(inputs), output)
        self.count, self.term, self.fold = count, term, fold
        self.rows, self.columns = output.size // columns, columns
        self.operations = output.size * count
        self.inputs_per_output = count
        self.neutral = literal(fold.neutral, register_type(output))

    @property
    def signature(self) -> str:
        return f"reduction {self.output.dtype} {self.rows}x{self.columns} of {self.count}"

    def term_width(self, target: Target) -> int:
        return vector_width(self.count, target) if self.columns == 1 else 1

    def variants(self, target: Target) -> Iterator[tuple[int, int]]:
        terms = self.count // self.term_width(target)
        return ((1, 1 << power) for power in range(min(target.group_size, terms).bit_length()))

    def effort(self, run: int, spread: int, width: int) -> Effort:
        terms = ceil_div(self.count, spread)
        uncoalesced = max(1, 8 // spread) if self.columns == 1 else 1
        merging = spread.bit_length() - 1
        return Effort(
            10 + terms * (4 + width) + 12 * merging,
            terms * uncoalesced + 2 * merging,
            ceil_div(terms, LOADS_IN_FLIGHT) + merging / 6,
        )
