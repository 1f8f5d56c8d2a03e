{#
  Barriers between the work-groups of a persistent kernel.

  OpenCL does not promise that groups run together, so a group only ever waits for those that are known to have
  started: the crew. Each arrival takes a number at the door. The door closes when all have come, or when one has
  waited too long; those who come later do nothing. The last to leave clears the counters for the next launch.

  Counters lie 8 ints apart: the door (arrivals in its low half; once closed early, the crew's size in its high
  half), the departures, then one for each wave.
#}

{% macro load_acquire(dialect, width) %}
int load_acquire(volatile global int* counter) {
    int value;
{% if dialect == "ptx" %}
    __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
{% else %}
    value = atomic_or(counter, 0);
    mem_fence(CLK_GLOBAL_MEM_FENCE);
{% endif %}
    return value;
}
{% endmacro %}

{% macro increment_release(dialect, width) %}
void increment_release(volatile global int* counter) {
{% if dialect == "ptx" %}
    __asm__ volatile("red.release.gpu.global.add.s32 [%0], 1;" : : "l"(counter) : "memory");
{% else %}
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    atomic_inc(counter);
{% endif %}
}
{% endmacro %}

{# This group's rank, and the crew's size. #}
{% macro join_crew(dialect, width) %}
int2 join_crew(volatile global int* door, int groups, local int* notice) {
    if (get_local_id(0) == 0) {
        int state = atomic_inc(door);
        notice[0] = state++ & 0xFFFF;
        for (int patience = 64; state < groups; state = load_acquire(door))
            if (--patience < 0) atomic_cmpxchg(door, state, state | state << 16);
        notice[1] = state >> 16 ? state >> 16 : groups;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const int2 crew = (int2)(notice[0], notice[1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    return crew;
}
{% endmacro %}

{% macro wave_counter(dialect, width) %}
volatile global int* wave_counter(volatile global int* counters, int wave) {
    return counters + 8 * (wave + 2);
}
{% endmacro %}

{# The last work-item watches, since the first may still be busy in finish_wave. #}
{% macro await_wave(dialect, width) %}
void await_wave(volatile global int* counter, int workers) {
    if (workers > 0 && get_local_id(0) == get_local_size(0) - 1)
        while (load_acquire(counter) < workers) {}
    group_barrier();
}
{% endmacro %}

{% macro finish_wave(dialect, width) %}
void finish_wave(volatile global int* counter) {
    group_barrier();
    if (get_local_id(0) == 0) increment_release(counter);
}
{% endmacro %}

{# NVIDIA's barrier orders a group's global accesses by itself. #}
{% macro group_barrier(dialect, width) %}
void group_barrier() {
    barrier({{ "CLK_LOCAL_MEM_FENCE" if dialect == "ptx" else "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE" }});
}
{% endmacro %}

{% macro leave_crew(dialect, width) %}
void leave_crew(volatile global int* counters, int groups, int waves) {
    if (get_local_id(0) == 0) {
        mem_fence(CLK_GLOBAL_MEM_FENCE);
        if (atomic_inc(counters + 8) == groups - 1)
            for (int counter = 0; counter < waves + 2; ++counter) counters[8 * counter] = 0;
    }
}
{% endmacro %}
