{#
  The product on 16x8 matrix tiles (functions/matrix.cl). A team is 8 x 4 lanes. In a step each lane loads one piece
  of each of its rows, straight from memory: the order of the terms is free, since the weights are packed to match.
  Weights: [batch][block][step][tile][lane][word]. Loads run `choice.ahead` steps ahead of the products.
#}
{% extends "contraction.cl" %}

{% block accumulate %}
  {% set words = "uint%d" % engine.words %}
  {% set halves = [".lo", ".hi"] if engine.words == 4 else [""] %}
  {% set rounds = -(-problem.steps // (choice.splits * choice.ahead)) %}
  {% set may_overrun = rounds * choice.ahead * choice.splits * 4 > problem.pieces %}
  {% set tiles = choice.blocks * engine.matrix_tiles %}
  {% for pair in range(choice.rows // 2) %}
    {% for n in range(tiles) %}
      {{ tile.accumulator("sum%d_%d" % (pair, n), 4) }}
    {% endfor %}
    {{ tile.accumulator("input_sum%d" % pair, 4) if problem.sums_inputs }}
  {% endfor %}
  {% for slot in range(choice.ahead) %}
    {% set declaration, step = words, tile.split + slot * choice.splits %}
    {% include "contraction_loads.cl" %}
  {% endfor %}
  #pragma unroll 1
  for (int round = 0; round < {{ rounds }}; ++round) {
  {% for slot in range(choice.ahead) %}
    {
    {% for i in range(choice.rows) %}
      const {{ words }} input{{ i }} = next_input{{ slot }}_{{ i }};
    {% endfor %}
    {% for n in range(tiles) %}
      const {{ words }} weights{{ n }} = next_weights{{ slot }}_{{ n }};
    {% endfor %}
    {% if rounds > 1 %}
      {% set declaration = "" %}
      {% set step = tile.split + ((variable("round", rounds) + 1) * choice.ahead + slot) * choice.splits %}
      {% include "contraction_loads.cl" %}
    {% endif %}
    {% if engine.elements == "float32" %}
      {% set terms = [("bfloat16", "cross", "weights_cross")] if engine.joins_cross_terms else [("tf32", "low", "weights"), ("tf32", "high", "weights_low")] %}
      {% for i in range(choice.rows) %}
        const {{ words }} high{{ i }} = input_high_part{{ engine.words }}(input{{ i }});
        const {{ words }} low{{ i }} = as_{{ words }}(as_float{{ engine.words }}(input{{ i }}) - as_float{{ engine.words }}(high{{ i }}));
        {{ "const %s cross%d = bfloat16_pair%d(low%d, high%d);" % (words, i, engine.words, i, i) if engine.joins_cross_terms }}
      {% endfor %}
      {% for n in range(tiles) %}
        const {{ words }} weights_low{{ n }} = weight_low_part{{ engine.words }}(weights{{ n }});
        {{ "const %s weights_cross%d = bfloat16_pair%d(weights%d, weights_low%d);" % (words, n, engine.words, n, n) if engine.joins_cross_terms }}
        {% for pair in range(choice.rows // 2) %}
          {# The matrix unit truncates its sums, so it only ever adds one step. #}
          float4 part{{ pair }}_{{ n }} = 0;
          {% for function, input, weights in terms + [("tf32", "high", "weights")] %}
            {% for half in halves %}
              part{{ pair }}_{{ n }} = matrix_{{ function }}_tile(part{{ pair }}_{{ n }}, {{ input }}{{ 2 * pair }}{{ half }}, {{ input }}{{ 2 * pair + 1 }}{{ half }}, {{ weights }}{{ n }}{{ half }}, scratch);
            {% endfor %}
          {% endfor %}
          sum{{ pair }}_{{ n }} += part{{ pair }}_{{ n }};
        {% endfor %}
      {% endfor %}
    {% else %}
      {% for half in halves %}
        {% for pair in range(choice.rows // 2) %}
          {% set inputs = "input%d%s, input%d%s" % (2 * pair, half, 2 * pair + 1, half) %}
          {% for n in range(tiles) %}
            sum{{ pair }}_{{ n }} = matrix_{{ engine.elements }}_tile(sum{{ pair }}_{{ n }}, {{ inputs }}, weights{{ n }}{{ half }}, scratch);
          {% endfor %}
          {% if problem.sums_inputs %}
            input_sum{{ pair }} = matrix_{{ engine.elements }}_tile(input_sum{{ pair }}, {{ inputs }}, (uint2)(0x01010101u), scratch);
          {% endif %}
        {% endfor %}
      {% endfor %}
    {% endif %}
    }
  {% endfor %}
  }
{% endblock %}

{% block finish %}
  {% for i in range(choice.rows) %}
    {% set half = ".hi" if i % 2 else ".lo" %}
    {% for j in range(choice.blocks) %}
      {% set first = "sum%d_%d%s" % (i // 2, j * engine.matrix_tiles, half) %}
      {% if engine.width == 4 %}
        const {{ engine.sum_type }}4 total{{ i }}_{{ j }} = ({{ engine.sum_type }}4)({{ first }}, sum{{ i // 2 }}_{{ 2 * j + 1 }}{{ half }});
      {% else %}
        const {{ engine.sum_type }}{{ 2 if engine.width == 2 }} total{{ i }}_{{ j }} = {{ first }}{{ ".x" if engine.width == 1 }};
      {% endif %}
    {% endfor %}
    {{ "const int input_total%d = input_sum%d%s.x;" % (i, i // 2, half) if problem.sums_inputs }}
  {% endfor %}
  {{ tile.finish("total{i}_{j}", "input_total{i}") }}
{% endblock %}
