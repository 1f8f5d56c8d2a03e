{# A unit is one vector of channels for a run of pixels along a line, which share their loads of inputs and weights. #}
{% extends "sweep.cl" %}
{% block unit %}
  {% set image, y, xs = kernel.pixels(run_index, run) %}
  {% set height, length = kernel.window.kernel %}
  {% set start = kernel.start(scope, column) %}
  {% for x in xs %}
    {{ start.vector_type }} sum{{ loop.index0 }} = {{ start }};
  {% endfor %}
  {% set unrolled_lines = 1 if scope.target.is_cpu else kernel.unrolled_rows %}
  #pragma unroll 1
  for (int line = 0; line < {{ height // unrolled_lines }}; ++line) {
    #pragma unroll 1
    for (int part = 0; part < {{ length // kernel.unrolled_taps }}; ++part) {
    {% for down in range(unrolled_lines) %}
      {% for x in xs %}
        {% set sum = namespace(value=start.named("sum%d" % loop.index0)) %}
        {% for across in range(kernel.unrolled_taps) %}
          {% set tap = [variable("line", height // unrolled_lines) + down, variable("part", length // kernel.unrolled_taps) + across] %}
          {% set sum.value = kernel.product(scope, sum.value, [image, y, x], tap, column) %}
        {% endfor %}
        sum{{ loop.index0 }} = {{ sum.value }};
      {% endfor %}
    {% endfor %}
    }
  }
  {% if scope.finishes_in_loop and run > 1 %}
    const {{ start.vector_type }} sums[] = { {% for x in xs %}sum{{ loop.index0 }}, {% endfor %} };
    #pragma nounroll
    for (int pixel = 0; pixel < {{ run }}; ++pixel) {
      {% set index = ravel([image, y, xs[0] + variable("pixel", run) * kernel.gap, column], kernel.output.shape) %}
      {{ scope.finish(kernel.output, [(index, start.named("sums[pixel]"))]) }}
    }
  {% else %}
  {% set results = [] %}
  {% for x in xs %}
    {% set index = ravel([image, y, x, column], kernel.output.shape) %}
    {% set _ = results.append((index, start.named("sum%d" % loop.index0))) %}
  {% endfor %}
  {{ scope.finish(kernel.output, results) }}
  {% endif %}
{% endblock %}
