{#
  The product on ordinary instructions: each word of an input is broadcast against a vector of weights.
  Weights: [batch][block][word][column]. Input addresses are found once for each tap.

  Where an engine stacks words, a vector has several adjacent ones for each column, and their sums are joined last.
#}
{% extends "contraction_cpu.cl" if scope.target.is_cpu else "contraction.cl" %}

{% block accumulate %}
  {% set multiply = "multiply_%s_to_%s" % ("uint8" if engine.flips_sign else engine.elements, engine.sum_type) %}
  {% set lanes = engine.width * engine.stacked %}
  {% set vector = "" if lanes == 1 else lanes %}
  {% set piece = "uint" if engine.words == 1 else "uint%d" % engine.words %}
  {% for i in range(choice.rows) %}
    {% for j in range(choice.blocks) %}
      {{ tile.accumulator("sum%d_%d" % (i, j), lanes) }}
    {% endfor %}
    {{ tile.accumulator("input_sum%d" % i, lanes if scope.target.is_cpu else 1) if problem.sums_inputs }}
  {% endfor %}
  {% set flip = " ^ %s" % tile.signs(lanes) if engine.flips_sign else "" %}
  #pragma unroll 1
  for (int tap = 0; tap < {{ problem.taps }}; ++tap) {
    {% set tap = variable("tap", problem.taps) %}
    {% if tile.uses(tap) != 1 %}
      if (!({{ tile.uses(tap) }})) continue;
    {% endif %}
    {% set inputs = tile.input_vectors(tap) %}
    {% for input in inputs %}
      const {{ input.space }} {{ piece }}* input{{ loop.index0 }} = (const {{ input.space }} {{ piece }}*)({{ input.pointer }});
    {% endfor %}
    #pragma unroll {{ 1 if scope.target.is_cpu else 2 }}
    for (int piece = {{ tile.split }}; piece < {{ problem.pieces_per_tap }}; piece += {{ tile.splits }}) {
      {% set step = tap * problem.pieces_per_tap + variable("piece", problem.pieces_per_tap) %}
      {% for word in range(engine.words // engine.stacked) %}
        {% set offset = (tile.column_lane + word * engine.block) * engine.width %}
        {% for block in tile.blocks %}
          const uint{{ vector }} weights{{ loop.index0 }}_{{ word }} = {{ tile.weight_words(block, step, offset, lanes) }};
        {% endfor %}
      {% endfor %}
      {% for i in range(choice.rows) %}
        const {{ piece }} words{{ i }} = {{ tile.piece("input%d" % i, inputs[i]) }};
        {% for word in range(engine.words // engine.stacked) %}
          {% set input = "words%d" % i ~ (".s%d" % word if engine.words > engine.stacked) %}
          {% set input = "(uint%d)(%s)" % (lanes, ([input] * engine.width) | join(", ")) if engine.stacked > 1 else input %}
          {% for j in range(choice.blocks) %}
            sum{{ i }}_{{ j }} = {{ multiply }}{{ vector }}(sum{{ i }}_{{ j }}, {{ input }}{{ flip }}, weights{{ j }}_{{ word }});
          {% endfor %}
          {% if problem.sums_inputs %}
            input_sum{{ i }} = {{ multiply }}{{ vector if scope.target.is_cpu }}(input_sum{{ i }}, {{ input }}{{ flip }}, {{ tile.ones() }});
          {% endif %}
        {% endfor %}
      {% endfor %}
    }
  }
{% endblock %}

{% block finish %}
  {{ tile.finish("sum{i}_{j}", "input_sum{i}") }}
{% endblock %}
