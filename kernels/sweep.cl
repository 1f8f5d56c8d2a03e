{#
  The frame of kernels that see their output as runs of rows, cut into vectors. A unit is one vector of one run,
  and a tile is `units` of them in row-major order. On a GPU adjacent work-items take adjacent vectors; on a CPU one
  work-item walks the tile. Units past the end repeat the last one, so control flow is the same for all.
#}
{% set runs = kernel.runs(run) %}
{% set workers = scope.target.group_size // spread %}
{% if kernel.columns == 1 %}
  {% set worker, share = scope.item // spread, scope.item % spread %}
{% else %}
  {% set worker, share = scope.item % workers, scope.item // workers %}
{% endif %}
{% if scope.target.is_cpu and units < vectors %}
  {% set run_index, part = tile // -(-vectors // units), tile % -(-vectors // units) %}
  {
    const int end = min({{ part * units + units }}, {{ vectors }});
    #pragma nounroll
    for (int vector = {{ part * units }}; vector < end; ++vector) {
  {% set vector = variable("vector", vectors) %}
{% elif scope.target.is_cpu %}
  {% set tile_runs = units // vectors %}
  const int run_count = min({{ tile_runs }}, {{ runs - tile * tile_runs }});
  #pragma nounroll
  for (int offset = 0; offset < run_count; ++offset) {
    const int run = {{ tile * tile_runs }} + offset;
    #pragma nounroll
    for (int vector = 0; vector < {{ vectors }}; ++vector) {
  {% set run_index, vector = variable("run", runs), variable("vector", vectors) %}
{% else %}
  {% set passes = -(-units // workers) %}
  #pragma unroll {{ passes if kernel.kind == "map" and passes <= 4 else 1 }}
  for (int pass = 0; pass < {{ passes }}; ++pass) {
  {% set unit = tile * units + minimum(variable("pass", passes) * workers + worker, units - 1) %}
  {% set unit = minimum(unit, runs * vectors - 1) %}
  {% set run_index, vector = unit // vectors, unit % vectors %}
{% endif %}
{% set column = vector_columns(vector, width, kernel.columns) %}
{% block unit scoped %}{% endblock %}
{% if scope.target.is_cpu %}
    }
{% endif %}
  }
