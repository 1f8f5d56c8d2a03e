{#
  A task's function computes one tile with all work-items of a group. Those that a persistent kernel calls are
  compiled once, and not into each place that calls them. A CPU's kernel says that it has vectors already, or
  Intel's compiler spends most of its time on a second version across work-items.
#}
{% for (parameters, body), name in functions.items() %}

__attribute__(({{ "noinline" if name in shared and target.dialect != "portable" else "always_inline" }}))
void {{ name }}(int tile, int item, local uchar* scratch{{ parameters }}) {
{{ body }}
}
{% endfor %}
{% for text, name in kernels.items() %}

kernel __attribute__((reqd_work_group_size({{ target.group_size }}, 1, 1){{ ", vec_type_hint(float4)" if target.is_cpu }})) void {{ name }}{{ text }}
{% endfor %}
