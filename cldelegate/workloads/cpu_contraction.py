"""The contraction as a CPU walks it: one work-item, in loops where a GPU has teams."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cldelegate.codegen.body import Value
from cldelegate.codegen.index import Index, lane, minimum, variable
from cldelegate.codegen.operations import Formula, Tiling
from cldelegate.codegen.scope import Address, Scope
from cldelegate.codegen.target import Target
from cldelegate.codegen.templates import vector_suffix
from cldelegate.graph import Tensor
from cldelegate.workloads.addressing import Addressing, Phases, Window, filled, padded_address
from cldelegate.workloads.contraction import Contraction, Operands, Tile
from cldelegate.workloads.cpu_tiles import CpuChoice, cpu_tilings
from cldelegate.workloads.engines import Engine
from cldelegate.workloads.sweep import ceil_div

SHORTEST_LINE = 6
MOST_ROWS = 14  # in registers; more gain nothing, and take longer to compile
MOST_SCATTERED_ROWS = 8  # that each need an address register, or that all fall into one set of the cache
CACHE_WAY_BYTES = 4096


class CpuContraction(Contraction):
    def __init__(self, operands: Operands, output: Tensor, addressing: Addressing, engine: Engine) -> None:
        super().__init__(operands, output, addressing, engine)
        if isinstance(addressing, Window) and addressing.is_pointwise:  # its groups are parts of rows
            self.rows, self.row_input = addressing.rows, operands.input
        # The inputs of a line's rows are evenly spaced, so one address serves them all. Short lines count as none.
        self.line = addressing.line if addressing.line >= SHORTEST_LINE else addressing.rows
        row_bytes = operands.pitch * operands.input.dtype.itemsize * (addressing.batches if self.row_input else 1)
        self.most_rows = (
            MOST_ROWS if self.line == addressing.line and row_bytes % CACHE_WAY_BYTES else MOST_SCATTERED_ROWS
        )

    @property
    def signature(self) -> str:
        return f"{super().signature} lines {self.line} rows {self.most_rows}"

    def tilings(self, target: Target, finish_cost: int, tile_rows: int | None = None) -> Iterator[Tiling]:
        return cpu_tilings(self.problem, self.line, self.most_rows, target, finish_cost, tile_rows)

    def setup(self, tiling: Tiling) -> Formula | None:
        return None

    def emit(self, scope: Scope, tiling: Tiling, row_tile: Index, column_tile: Index) -> None:
        tile = CpuTile(self, scope, tiling.choice, row_tile, column_tile)
        scope.render("contraction_vector.cl", tile=tile, engine=self.engine, problem=self.problem, choice=tiling.choice)


class CpuTile(Tile):
    """The last pass over a line, and over the columns, overlaps the one before it."""

    split, splits, column_lane = Index(0), 1, Index(0)

    def __init__(self, kernel: CpuContraction, scope: Scope, choice: CpuChoice, row_tile: Index, column_tile: Index):
        self._kernel, self._scope, self.sums = kernel, scope, []
        rows, line, blocks = kernel.problem.rows, kernel.line, kernel.engine.blocks(kernel.problem.columns)
        self._batch, column_tile = divmod(column_tile, ceil_div(blocks, choice.blocks * choice.column_passes))
        start = row_tile * choice.tile_rows
        if line == rows:
            self.row_passes = (minimum(rows - start, choice.tile_rows) + choice.rows - 1) // choice.rows
            offset = minimum(variable("row_pass", self.row_passes.high) * choice.rows, choice.tile_rows - choice.rows)
            first_row = minimum(start + offset, rows - choice.rows)
        else:
            in_line = ceil_div(line, choice.rows)
            self.row_passes = minimum((rows - start) // line, choice.tile_rows // line) * in_line
            y, x = divmod(variable("row_pass", self.row_passes.high), in_line)
            first_row = minimum(start // line + y, rows // line - 1) * line + minimum(
                x * choice.rows, line - choice.rows
            )
        self.rows = [first_row + i for i in range(choice.rows)]
        first_pass = column_tile * choice.column_passes
        self.column_passes = minimum(ceil_div(blocks, choice.blocks) - first_pass, choice.column_passes)
        first_block = (first_pass + variable("column_pass", choice.column_passes)) * choice.blocks
        self.blocks = [minimum(first_block, blocks - choice.blocks) + j for j in range(choice.blocks)]

    def uses(self, tap: Index) -> Index:
        """0 where all the tap's weights are. Sums of inputs need even those taps."""
        addressing = self._kernel.addressing
        skips = isinstance(addressing, Phases) and not self._kernel.problem.sums_inputs
        return addressing.has_tap(self._batch, tap) if skips else Index(1)  # type: ignore[union-attr]

    def input_vectors(self, tap: Index) -> list[Address]:
        operands = self._kernel.operands
        sources = [self._kernel.addressing.source(self._batch, row, tap) for row in self.rows]
        first = sources[0][0]
        offsets = [max((x - first).constant, 0) * operands.pitch * (x.terms == first.terms) for x, _ in sources]
        padding = filled(max(offsets) + operands.depth + 3, operands.padding_value, operands.input.dtype)
        return [
            padded_address(self._scope, operands.input, x * operands.pitch, exists, padding, offset)
            for (x, exists), offset in zip(sources, offsets, strict=True)
        ]

    def piece(self, pointer: str, vector: Address) -> str:
        words = self._kernel.engine.words
        if vector.alignment % 4:
            return f"as_uint{vector_suffix(words)}(vload{4 * words}(piece, ({vector.space} uchar*){pointer}))"
        return (
            f"vload{words}(piece, ({vector.space} uint*){pointer})"
            if vector.alignment % (4 * words)
            else f"{pointer}[piece]"
        )

    def signs(self, lanes: int) -> Value:
        """From memory, or the compiler would flip each word before it broadcasts it, by a slower way."""
        return self._scope.load(filled(lanes, 0x80808080, np.dtype(np.uint32)), lane(lanes))

    def ones(self) -> str:
        """The last piece may reach into the next vector."""
        whole, rest = divmod(self._kernel.operands.depth, 4)
        return f"(piece < {whole} ? 0x01010101u : {0x01010101 >> 32 - 8 * rest}u)" if rest else super().ones()

    def finish(self, totals: str, input_sums: str) -> str:
        if not self._scope.finishes_in_loop or len(self.rows) == 1:
            return super().finish(totals, input_sums)
        count, per_row = len(self.rows), len(self.sums) // len(self.rows)
        self._scope.line(f"const {self.sums[0].vector_type} sums[] = {{{', '.join(map(str, self.sums))}}};")
        self._scope.line("#pragma nounroll")
        self._scope.line(f"for (int row = 0; row < {count}; ++row) {{")
        self.rows = [self.rows[0] + variable("row", count)]
        super().finish(f"sums[row * {per_row} + {{j}}]", f"sums[row * {per_row} + {per_row - 1}]")
        return "}"

    def _total(self, name: str, width: int) -> Value:
        """Joins stacked words. The sum of a row's inputs is in all lanes."""
        engine = self._kernel.engine
        total = Value(name, engine.sum_type, engine.width * engine.stacked)
        while total.width > engine.width:
            total = self._scope.bind(f"{total}.even + {total}.odd", total.type, total.width // 2)
        return total
