{# One vector of a formula for each unit. #}
{% extends "sweep.cl" %}
{% block unit %}
  {% set index = run_index * kernel.columns + column %}
  {{ scope.finish(kernel.output, [(index, kernel.formula.value(scope, index))]) }}
{% endblock %}
