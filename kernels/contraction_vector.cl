{#
  The product on ordinary instructions: each word of an input is broadcast against a vector of weights.
  Weights: [batch][block][word][column]. Input addresses are found once for each tap.
#}
{% extends "contraction.cl" %}

{% block accumulate %}
  {% set multiply = "multiply_%s_to_%s" % (engine.elements, engine.sum_type) %}
  {% set vector = "" if engine.width == 1 else engine.width %}
  {% set piece = "uint" if engine.words == 1 else "uint%d" % engine.words %}
  {% for i in range(choice.rows) %}
    {% for j in range(choice.blocks) %}
      {{ tile.accumulator("sum%d_%d" % (i, j), engine.width) }}
    {% endfor %}
    {{ tile.accumulator("input_sum%d" % i, 1) if problem.sums_inputs }}
  {% endfor %}
  #pragma unroll 1
  for (int tap = 0; tap < {{ problem.taps }}; ++tap) {
    {% set tap = variable("tap", problem.taps) %}
    {% for row in tile.rows %}
      {% set space, pointer = tile.input_pointer(row, tap) %}
      const {{ space }} {{ piece }}* input{{ loop.index0 }} = (const {{ space }} {{ piece }}*)({{ pointer }});
    {% endfor %}
    #pragma unroll {{ 1 if scope.target.is_cpu else 2 }}
    for (int piece = {{ tile.split }}; piece < {{ problem.pieces_per_tap }}; piece += {{ choice.splits }}) {
      {% set step = tap * problem.pieces_per_tap + variable("piece", problem.pieces_per_tap) %}
      {% for word in range(engine.words) %}
        {% set offset = (tile.column_lane + word * engine.block) * engine.width %}
        {% for block in tile.blocks %}
          const uint{{ vector }} weights{{ loop.index0 }}_{{ word }} = {{ tile.weight_words(block, step, offset, engine.width) }};
        {% endfor %}
      {% endfor %}
      {% for i in range(choice.rows) %}
        const {{ piece }} words{{ i }} = input{{ i }}[piece];
        {% for word in range(engine.words) %}
          {% set input = "words%d" % i ~ (".s%d" % word if engine.words > 1) %}
          {% for j in range(choice.blocks) %}
            sum{{ i }}_{{ j }} = {{ multiply }}{{ vector }}(sum{{ i }}_{{ j }}, {{ input }}, weights{{ j }}_{{ word }});
          {% endfor %}
          {% if problem.sums_inputs %}
            input_sum{{ i }} = {{ multiply }}(input_sum{{ i }}, {{ input }}, 0x01010101u);
          {% endif %}
        {% endfor %}
      {% endfor %}
    }
  }
{% endblock %}

{% block finish %}
  {{ tile.finish("sum{i}_{j}", "input_sum{i}") }}
{% endblock %}
