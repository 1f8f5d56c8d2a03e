"""Folds each row a few times and then maps its elements, all in one stage: softmax and its kin."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, lane
from cldelegate.codegen.scope import Scope
from cldelegate.codegen.target import Target
from cldelegate.graph import Tensor
from cldelegate.workloads.reduction import LOADS_IN_FLIGHT, Fold
from cldelegate.workloads.sweep import Effort, Sweep, ceil_div, vector_width


@dataclass(frozen=True)
class Pass:
    fold: Fold
    type: str
    term: Callable[..., Value]  # of the scope, an element, and the totals of the passes before

    @property
    def neutral(self) -> Value:
        return literal(self.fold.neutral, self.type)


class Rows(Sweep):
    """A unit is a whole row. `result` is called like the term of one more pass, and gives the output's element."""

    kind = "rows"
    template = "rows.cl"
    inlines_inputs = True
    columns = 1

    def __init__(
        self, source: Tensor, output: Tensor, passes: Sequence[Pass], result: Callable[..., Value], cost: int
    ) -> None:
        super().__init__((source,), output)
        self.passes, self.result, self.cost = passes, result, cost
        self.length = output.shape[-1]
        self.rows = output.size // self.length
        self.operations = output.size * (len(passes) + 1)

    @property
    def signature(self) -> str:
        return f"rows {self.output.dtype} {self.rows}x{self.length} passes {len(self.passes)} cost {self.cost}"

    @property
    def stored_itemsize(self) -> int:
        return self.output.dtype.itemsize * self.length

    def row_width(self, target: Target) -> int:
        return vector_width(self.length, target)

    def variants(self, target: Target) -> Iterator[tuple[int, int]]:
        vectors = self.length // self.row_width(target)
        return ((1, 1 << power) for power in range(min(target.group_size, vectors).bit_length()))

    def effort(self, run: int, spread: int, width: int) -> Effort:
        elements, walks = ceil_div(self.length, spread), len(self.passes) + 1
        merging = (spread.bit_length() - 1) * len(self.passes)
        return Effort(
            10 + elements * self.cost + 12 * merging,
            walks * elements * max(1, 8 // spread) + 2 * merging,
            ceil_div(elements, LOADS_IN_FLIGHT) + merging / 6,
        )

    def term(self, scope: Scope, step: Pass, start: Index, totals: Sequence[Value]) -> Value:
        return step.term(scope, scope.load(self.inputs[0], start + lane(self.row_width(scope.target))), *totals)
