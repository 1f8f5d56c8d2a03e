{# One vector of a formula for each row of a unit. Rows past the end repeat the last one. #}
{% extends "sweep.cl" %}
{% block unit %}
  {% set results = [] %}
  {% for row in range(run) %}
    {% set index = minimum(run_index * run + row, kernel.rows - 1) * kernel.columns + column %}
    {% set _ = results.append((index, kernel.formula.value(scope, index))) %}
  {% endfor %}
  {{ scope.finish(kernel.output, results) }}
{% endblock %}
