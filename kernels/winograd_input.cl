{# A unit is one vector of channels, for all the points of one patch. #}
{% extends "sweep.cl" %}
{% block unit %}
  {{ scope.finish(kernel.output, kernel.results(scope, run_index, column)) }}
{% endblock %}
