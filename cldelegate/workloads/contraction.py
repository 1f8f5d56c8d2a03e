"""The one matrix product behind convolutions, transposed convolutions, dense layers and batched products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, every, inside, lane, minimum, unravel
from cldelegate.codegen.operations import Formula, Kernel, Tiling
from cldelegate.codegen.scope import Address, Scope
from cldelegate.codegen.target import Target
from cldelegate.graph import Tensor
from cldelegate.workloads.addressing import Addressing, Product, address_table, filled, padded_address
from cldelegate.workloads.contraction_tiles import Problem, TileChoice, contraction_tilings
from cldelegate.workloads.engines import Engine
from cldelegate.workloads.sweep import ceil_div, vector_columns


@dataclass(frozen=True)
class Operands:
    input: Tensor  # vectors of `depth` elements
    depth: int
    weights: Tensor  # packed for the engine
    bias: Tensor | None  # [1 or the batches of weights, columns]
    padding_value: int = 0
    input_sum_factor: int = 0  # of the sum of a row's inputs, which is added to each of its results
    pitch: int = 0  # from one input vector to the next, on a CPU, where they may overlap
    scales: Tensor | None = None  # of int8 weights that stand for floats: [blocks, runs of steps, lanes]


class Contraction(Kernel):
    kind = "contraction"
    reads_words = True

    def __init__(self, operands: Operands, output: Tensor, addressing: Addressing, engine: Engine) -> None:
        tensors = operands.input, operands.weights, operands.bias, operands.scales
        super().__init__(tuple(x for x in tensors if x is not None), output)
        self.operands, self.addressing, self.engine = operands, addressing, engine
        self.rows = addressing.rows if addressing.batches == 1 else 0
        self.operations = 2 * output.size * addressing.taps * operands.depth
        if isinstance(addressing, Product) and addressing.batches == 1:
            self.row_input = operands.input
        self.problem = Problem(
            engine,
            addressing.batches,
            addressing.rows,
            addressing.columns,
            addressing.taps,
            ceil_div(operands.depth, engine.piece),
            not isinstance(addressing, Product),
            operands.input_sum_factor != 0,
        )

    @property
    def signature(self) -> str:
        p, engine = self.problem, self.engine
        kind = "matrix" if engine.is_matrix else "vector"
        shape = f"{p.batches}x{p.rows}x{p.columns} over {p.taps}x{self.operands.depth}"
        return f"{kind} {engine.elements} {engine.sum_type} {shape}{' window' * p.is_windowed}{' sums' * p.sums_inputs}"

    def tilings(self, target: Target, finish_cost: int, tile_rows: int | None = None) -> Iterator[Tiling]:
        return contraction_tilings(self.problem, target, finish_cost, tile_rows)

    def setup(self, tiling: Tiling) -> Formula | None:
        return address_table(self.addressing) if tiling.choice.indirect else None

    def emit(self, scope: Scope, tiling: Tiling, row_tile: Index, column_tile: Index) -> None:
        tile = Tile(self, scope, tiling.choice, row_tile, column_tile)
        name = "contraction_matrix.cl" if self.engine.is_matrix else "contraction_vector.cl"
        scope.render(name, tile=tile, engine=self.engine, problem=self.problem, choice=tiling.choice)


class Tile:
    """One work-item's share of a tile, in the terms that the templates use."""

    def __init__(self, kernel: Contraction, scope: Scope, choice: TileChoice, row_tile: Index, column_tile: Index):
        self._kernel, self._scope, self._choice = kernel, scope, choice
        problem, engine = kernel.problem, kernel.engine
        layout = (choice.splits, choice.row_teams, choice.column_teams, choice.row_lanes, engine.block)
        self.split, row_team, column_team, row_lane, self.column_lane = unravel(scope.item, layout)
        self._batch, row_tile = divmod(row_tile, ceil_div(problem.rows, choice.tile_rows))
        self.splits = choice.splits
        self.sums: list[Value] = []
        # Rows and blocks past the end repeat the last one.
        first_row = (row_tile * choice.row_teams + row_team) * choice.rows * choice.row_lanes + row_lane
        self.rows = [minimum(first_row + i * choice.row_lanes, problem.rows - 1) for i in range(choice.rows)]
        first_block = (column_tile * choice.column_teams + column_team) * choice.blocks
        self.blocks = [minimum(first_block + j, engine.blocks(problem.columns) - 1) for j in range(choice.blocks)]

    def accumulator(self, name: str, width: int) -> str:
        self.sums.append(total := Value(name, self._kernel.engine.sum_type, width))
        return f"{total.vector_type} {name} = 0;"

    def _source(self, row: Index, tap: Index) -> tuple[Index, Index]:
        addressing, operands = self._kernel.addressing, self._kernel.operands
        if not self._choice.indirect:
            return addressing.source(self._batch, row, tap)
        entry = self._scope.load_at(address_table(addressing).output, [self._batch, tap, row])
        exists = self._scope.index_of(self._scope.compute("int", "{0} >= 0", entry), 2)
        return self._scope.index_of(entry, operands.input.size // operands.depth), exists

    def uses(self, tap: Index) -> Index:
        """0 where a tap can be skipped."""
        return Index(1)

    def input_vectors(self, tap: Index) -> list[Address]:
        """Each row's whole input vector. Padding is a constant vector."""
        operands = self._kernel.operands
        padding = filled(operands.depth, operands.padding_value, operands.input.dtype)
        sources = (self._source(row, tap) for row in self.rows)
        return [
            padded_address(self._scope, operands.input, x * operands.depth, exists, padding) for x, exists in sources
        ]

    def piece(self, pointer: str, vector: Address) -> str:
        """The piece of an input vector that the template's loop has reached."""
        return f"{pointer}[piece]"

    def ones(self) -> str:
        """The weights that sum the bytes of that piece."""
        return "0x01010101u"

    def input_piece(self, row: Index, piece: Index, may_overrun: bool) -> str:
        """Pieces are numbered through all taps. Those past the end are 0 if they are going to be multiplied."""
        scope, operands, engine, problem = self._scope, self._kernel.operands, self._kernel.engine, self._kernel.problem
        needed = inside(piece, problem.pieces) if may_overrun else Index(1)
        tap, piece = divmod(minimum(piece, problem.pieces - 1), problem.pieces_per_tap)
        vector, exists = self._source(row, tap)
        words = scope.address(operands.input, vector * operands.depth + piece * engine.piece).read(
            "uint", engine.words, 4
        )
        if every(needed, exists) == 1:
            return words
        fill = literal(0, "uint")
        if exists != 1 and engine.sum_type != "float":
            padding = scope.number(operands.padding_value % 256 * 0x01010101, "uint", "padding")
            fill = scope.select(scope.value_of(needed), padding, fill)
        return f"{scope.text(every(needed, exists))} ? {words} : {fill.widened(engine.words)}"

    def weight_words(self, block: Index, step: Index, offset: Index, count: int) -> str:
        scope, kernel, engine, operands = self._scope, self._kernel, self._kernel.engine, self._kernel.operands
        block += kernel.addressing.weights(self._batch) * engine.blocks(kernel.problem.columns)
        position = (block * kernel.problem.steps + step) * engine.step_words + offset
        if engine.elements != "float32" or operands.weights.dtype == "float32":
            return scope.read_words(operands.weights, position * engine.per_word, "uint", count, 4).code
        real = scope.convert(scope.load(operands.weights, position + lane(count)), "float")
        if operands.scales is not None:
            run = step // (kernel.problem.steps // operands.scales.shape[1])
            at = [block, run, offset % engine.block_columns + lane(count)]
            real = scope.compute("float", "{0} * {1}", real, scope.load_at(operands.scales, at))
        return scope.compute("uint", "as_uint$({0})", real).code

    def _total(self, name: str, width: int) -> Value:
        return Value(name, self._kernel.engine.sum_type, width)

    def finish(self, totals: str, input_sums: str) -> str:
        """Takes the names of the sums, with {i} for the row and {j} for the block."""
        scope, kernel, engine, operands = self._scope, self._kernel, self._kernel.engine, self._kernel.operands

        def result(i: int, j: int) -> tuple[Index, Value]:
            vector = self.blocks[j] * engine.block + self.column_lane
            column = vector_columns(vector, engine.width, kernel.addressing.columns)
            total = self._total(totals.format(i=i, j=j), engine.width)
            if operands.bias is not None:
                batch = kernel.addressing.weights(self._batch) if operands.bias.shape[0] > 1 else 0
                total = scope.compute(total.type, "{0} + {1}", total, scope.load_at(operands.bias, [batch, column]))
            if operands.input_sum_factor:
                factor = scope.number(operands.input_sum_factor, "int", "factor")
                total = scope.compute("int", "{0} + {1} * {2}", total, self._total(input_sums.format(i=i), 1), factor)
            return kernel.addressing.destination(self._batch, self.rows[i], column), total

        places = ((i, j) for i in range(len(self.rows)) for j in range(len(self.blocks)))
        return scope.finish(kernel.output, (result(i, j) for i, j in places))
