{#
  `spread` work-items share a unit: each folds every spread-th term, and a tree in local memory joins their totals.
  The order is fixed, so results are the same from run to run.
#}
{% extends "sweep.cl" %}
{% block unit %}
  {% set index = run_index * kernel.columns + column %}
  {% set term_width = kernel.term_width(scope.target) %}
  {% set terms = kernel.count // term_width %}
  {% set total = kernel.neutral.widened(width * term_width).named("total") %}
  {{ total.vector_type }} total = {{ kernel.neutral }};
  {# A long float sum is taken in stretches, or its rounding errors would add up. #}
  {% set stretch = [terms, 64 * spread] | min if total.type == "float" else terms %}
  #pragma unroll 1
  for (int first = 0; first < {{ terms }}; first += {{ stretch }}) {
    {{ total.vector_type }} part = {{ kernel.neutral }};
    #pragma unroll {{ 1 if scope.target.is_cpu else 8 }}
    for (int term = first + {{ share }}; term < min(first + {{ stretch }}, {{ terms }}); term += {{ spread }}) {
      {% set position = variable("term", terms) * term_width + lane(term_width) %}
      part = {{ kernel.fold.combined(scope, total.named("part"), kernel.term(scope, index, position)) }};
    }
    total = {{ "part" if stretch == terms else kernel.fold.combined(scope, total, total.named("part")) }};
  }
  {% if kernel.count % term_width %}
    {% set tail = kernel.term(scope, index, lane(term_width) + kernel.count - term_width) %}
    {% set total = kernel.fold.with_tail(scope, total, tail, kernel.count % term_width) %}
  {% endif %}
  {% set own = kernel.fold.across_lanes(scope, total) if term_width > 1 else total %}
  {% if spread == 1 %}
    {{ scope.finish(kernel.output, [(index, own)]) }}
  {% else %}
    {% set stride = 1 if kernel.columns == 1 else workers %}
    local {{ own.vector_type }}* totals = (local {{ own.vector_type }}*)scratch + item;
    {{ own.vector_type }} joined = {{ own }};
    barrier(CLK_LOCAL_MEM_FENCE);
    *totals = joined;
    #pragma unroll 1
    for (int reach = {{ spread // 2 }}; reach > 0; reach /= 2) {
      barrier(CLK_LOCAL_MEM_FENCE);
      if ({{ share }} < reach) {
        const {{ own.vector_type }} other = totals[reach * {{ stride }}];
        *totals = joined = {{ kernel.fold.combined(scope, own.named("joined"), own.named("other")) }};
      }
    }
    if ({{ share }} == 0) {
      {{ scope.finish(kernel.output, [(index, own.named("joined"))]) }}
    }
  {% endif %}
{% endblock %}
