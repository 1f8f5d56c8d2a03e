{#
  The parameters and body of a kernel. The tiles of a wave's tasks are numbered through. With one wave, a GPU gets a
  work-group for each tile, and each core of a CPU an equal share of every task.

  With several waves the kernel is persistent: the groups that are known to be running take the tiles in turn, and
  a counter for each wave tells when all who worked on it are done (see functions/crew.cl, and for a CPU
  functions/cores.cl).
#}
({% for buffer in buffers %}{{ ", " if not loop.first }}global uchar* {{ buffer }}{% endfor %}
{% for number in range(numbers) %}, int number{{ number }}{% endfor %}) {
    local uint16 memory[{{ (local_bytes + 63) // 64 or 1 }}];
    local uchar* scratch = (local uchar*)memory;
    const int item = get_local_id(0);
{% macro run(call, arguments, tile, gate="0, 0") %}
{{ call.function.name }}({{ tile }}, item, scratch{{ ", " ~ gate if target.has_gates }}{% for argument in arguments %}, {{ argument }}{% endfor %});
{%- endmacro %}
{% macro dispatch(wave, gate="0, 0") %}
  {% set tiles = namespace(before=0) %}
  {% for call, arguments in wave %}
        {{ "else " if not loop.first }}{{ "if (tile < %d) " % (tiles.before + call.tiles) if not loop.last }}{{ run(call, arguments, "tile - %d" % tiles.before, gate) }}
    {% set tiles.before = tiles.before + call.tiles %}
  {% endfor %}
{% endmacro %}
{% if target.is_cpu and counters and groups > 1 %}
    volatile global int* counters = {{ counters }};
    int4 progress = 0;
  {% for wave in waves %}
    for (int tile; (tile = take_tile(counters, {{ groups }}, {{ wave | sum(attribute="0.tiles") }}, &progress)) >= 0;) {
{{ dispatch(wave) }}    }
  {% endfor %}
    leave_cores(counters, {{ groups }});
{% elif counters and not target.is_cpu %}
    volatile global int* counters = {{ counters }};
    const int2 crew = join_crew(counters, {{ groups }}, (local int*)scratch);
    const int rank = crew.x, size = crew.y;
  {% for wave in waves %}
    {% set tiles = wave | sum(attribute="0.tiles") %}
    if (rank < min(size, {{ tiles }})) {
    {% set workers = 0 if loop.first else loop.previtem | sum(attribute="0.tiles") %}
    {% set gate = "wave_counter(counters, %d), tile == rank ? min(size, %d) : 0" % (loop.index0 - 1, workers) %}
      #pragma unroll 1
      for (int tile = rank; tile < {{ tiles }}; tile += size) {
{{ dispatch(wave, gate) }}      }
    {% if not loop.last %}
      finish_wave(wave_counter(counters, {{ loop.index0 }}));
    {% endif %}
    }
  {% endfor %}
    leave_crew(counters, {{ groups }}, {{ waves | length }});
{% elif target.is_cpu %}
    const long core = get_group_id(0);
  {% for call, arguments in waves | sum(start=[]) %}
    #pragma nounroll
    for (int tile = core * {{ call.tiles }} / {{ groups }}; tile < (core + 1) * {{ call.tiles }} / {{ groups }}; ++tile)
        {{ run(call, arguments, "tile") }}
  {% endfor %}
{% else %}
    const int tile = get_group_id(0);
{{ dispatch(waves[0]) }}
{%- endif %}
}
