{#
  The frame of a matrix product, [rows, taps * depth] x [taps * depth, columns].

  A work-item keeps `choice.rows` rows by `choice.blocks` vectors of sums in registers. A team of them covers
  adjacent rows and vectors, and the teams of a work-group divide the tile's rows, its columns and, where there are
  few of both, the reduction: then the first split adds the others' sums, always in the same order.
#}
{% set workers = scope.target.group_size // choice.splits %}
{% block accumulate scoped %}{% endblock %}
{% if choice.splits > 1 %}
  {% set sharers = workers * (choice.splits - 1) %}
  {% set used = namespace(bytes=0) %}
  {% set sums = tile.sums | sort(attribute="width", reverse=true) %}
  {% for sum in sums %}
    local {{ sum.vector_type }}* shared_{{ sum }} = (local {{ sum.vector_type }}*)(scratch + {{ used.bytes }});
    {% set used.bytes = used.bytes + sharers * sum.width * (8 if sum.type == "long" else 4) %}
  {% endfor %}
  barrier(CLK_LOCAL_MEM_FENCE);
  if (item >= {{ workers }}) {
  {% for sum in sums %}
    shared_{{ sum }}[item - {{ workers }}] = {{ sum }};
  {% endfor %}
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (item < {{ workers }}) {
    #pragma unroll {{ 1 if sums | length > 4 else [choice.splits - 1, 7] | min }}
    for (int split = 0; split < {{ choice.splits - 1 }}; ++split) {
  {% for sum in sums %}
      {{ sum }} += shared_{{ sum }}[item + split * {{ workers }}];
  {% endfor %}
    }
{% endif %}
{% block finish scoped %}{% endblock %}
{% if choice.splits > 1 %}
  }
{% endif %}
