{# One step's operands, into a slot of contraction_matrix.cl. #}
{% for row in tile.rows %}
  {{ declaration }} next_input{{ slot }}_{{ loop.index0 }} = {{ tile.input_piece(row, step * 4 + tile.column_lane, may_overrun) }};
{% endfor %}
{% for n in range(tiles) %}
  {% set offset = (scope.item % 32 + n % engine.matrix_tiles * 32) * engine.words %}
  {% set block = tile.blocks[n // engine.matrix_tiles] %}
  {{ declaration }} next_weights{{ slot }}_{{ n }} = {{ tile.weight_words(block, minimum(step, problem.steps - 1), offset, engine.words) }};
{% endfor %}
