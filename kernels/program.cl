{#
  A task's function computes one tile with all work-items of a group. Those that a persistent kernel calls are
  compiled once, and not into each place that calls them. A kernel says that it has vectors already, or
  Intel's CPU compiler spends most of its time on a second version across work-items.
#}
{% for function in functions %}

__attribute__(({{ "noinline" if function in shared and target.dialect != "portable" else "always_inline" }}))
void {{ function.name }}(int tile, int item, local uchar* scratch{{ ", volatile global int* gate, int workers" if target.has_gates }}{{ function.parameters }}) {
{{ function.body }}
}
{% endfor %}
{% for text, name in kernels.items() %}

{# Told the size of its groups, NVIDIA's compiler saves registers for more groups than a persistent kernel has. #}
{% set size = "" if target.dialect == "ptx" and name in persistent else "reqd_work_group_size(%d, 1, 1)" % target.group_size %}
kernel __attribute__(({{ size }}{{ ", vec_type_hint(float4)" if target.dialect != "ptx" }})) void {{ name }}{{ text }}
{% endfor %}
