{#
  `spread` work-items share a row. In each pass they fold every spread-th vector, join their totals in a tree in local
  memory, and all read the row's total. A last walk computes the results.
#}
{% extends "sweep.cl" %}
{% block unit %}
  {% set row_width = kernel.row_width(scope.target) %}
  {% set start, whole, rest = run_index * kernel.length, kernel.length // row_width, kernel.length % row_width %}
  {% set unroll = 1 if scope.target.is_cpu else 4 %}
  {% set found = namespace(totals=[]) %}
  {% for step in kernel.passes %}
    {% set own = step.neutral.widened(row_width).named("own" ~ loop.index) %}
    {% set total = step.neutral.named("total" ~ loop.index) %}
    {{ own.vector_type }} {{ own }} = {{ step.neutral }};
    #pragma unroll {{ unroll }}
    for (int piece = {{ share }}; piece < {{ whole }}; piece += {{ spread }}) {
      {% set term = kernel.term(scope, step, start + variable("piece", whole) * row_width, found.totals) %}
      {{ own }} = {{ step.fold.combined(scope, own, term) }};
    }
    {% if rest %}
      {% set term = kernel.term(scope, step, start + kernel.length - row_width, found.totals) %}
      {% set own = step.fold.with_tail(scope, own, term, rest) %}
    {% endif %}
    {{ total.type }} {{ total }} = {{ step.fold.across_lanes(scope, own) }};
    {% if spread > 1 %}
      {
        local {{ total.type }}* totals = (local {{ total.type }}*)scratch + item;
        barrier(CLK_LOCAL_MEM_FENCE);
        *totals = {{ total }};
        #pragma unroll 1
        for (int reach = {{ spread // 2 }}; reach > 0; reach /= 2) {
          barrier(CLK_LOCAL_MEM_FENCE);
          if ({{ share }} < reach) {
            *totals = {{ step.fold.combined(scope, total.named("totals[0]"), total.named("totals[reach]")) }};
          }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ total }} = totals[-({{ share }})];
      }
    {% endif %}
    {% set found.totals = found.totals + [total] %}
  {% endfor %}
  {% set pieces = whole + (rest > 0) %}
  #pragma unroll {{ unroll }}
  for (int piece = {{ share }}; piece < {{ pieces }}; piece += {{ spread }}) {
    {% set index = start + vector_columns(variable("piece", pieces), row_width, kernel.length) %}
    {{ scope.finish(kernel.output, [(index, kernel.result(scope, scope.load(kernel.inputs[0], index), *found.totals))]) }}
  }
{% endblock %}
