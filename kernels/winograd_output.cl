{#
  A unit is one vector of channels, for all the pixels of one patch.

  The transforms mix each input into outputs whose windows do not hold it, where it cancels but for rounding. That
  fails for NaN, infinity and values that dwarf their neighbours. So a patch is computed again directly unless its sums
  are finite and, in at least one channel, all of a similar size. Overlapping patches round differently, so each pixel
  is stored by only one.
#}
{% extends "sweep.cl" %}
{% block unit %}
  {% set window, side, depth = kernel.patches.window, kernel.patches.side, kernel.source.shape[3] %}
  {% set image, corner, overlaps = kernel.patches.corner(run_index) %}
  {% set sums = kernel.sums(scope, run_index, column) %}
  {% set type = sums[0].vector_type %}
  {{ type }} sums[] = { {{ sums | join(", ") }} };
  {{ type }} size = 0, smallest = INFINITY;
  {% for sum in sums %}
    size += fabs({{ sum }});
    smallest = fabs({{ sum }}) < smallest ? fabs({{ sum }}) : smallest;
  {% endfor %}
  if (!(all(size < 1e30f) && any(size < 4096 * smallest)) && any(size != 0)) {
    #pragma nounroll
    for (int pixel = 0; pixel < {{ side * side }}; ++pixel) {
      {{ type }} sum = 0;
      #pragma nounroll
      for (int tap = 0; tap < 9; ++tap) {
        {% set pixel, tap, channel = variable("pixel", side * side), variable("tap", 9), variable("channel", depth) %}
        {% set y = window.input_position(0, corner[0] + pixel // side, tap // 3) %}
        {% set x = window.input_position(1, corner[1] + pixel % side, tap % 3) %}
        if ((uint)({{ y }}) >= {{ window.input_size[0] }} || (uint)({{ x }}) >= {{ window.input_size[1] }}) continue;
        #pragma nounroll
        for (int channel = 0; channel < {{ depth }}; ++channel) {
          {% set input = scope.load_at(kernel.source, [image, y, x, channel]).widened(width) %}
          sum = fma({{ input }}, {{ scope.load_at(kernel.weights, [tap // 3, tap % 3, channel, column]) }}, sum);
        }
      }
      sums[pixel] = sum;
    }
  }
  #pragma nounroll
  for (int down = {{ overlaps[0] }}; down < {{ side }}; ++down) {
    #pragma nounroll
    for (int across = {{ overlaps[1] }}; across < {{ side }}; ++across) {
      {% set total = sums[0].named("sums[down * %d + across]" % side) %}
      {% set total = scope.compute("float", "{0} + {1}", total, scope.load(kernel.bias, column)) if kernel.bias else total %}
      {% set at = [image, corner[0] + variable("down", side), corner[1] + variable("across", side), column] %}
      {{ scope.finish(kernel.output, [(ravel(at, kernel.output.shape), total)]) }}
    }
  }
{% endblock %}
