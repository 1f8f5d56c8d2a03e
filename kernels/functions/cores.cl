{#
  How the cores of an x86 CPU share the waves of a persistent kernel.

  Tiles are numbered through all waves. A core takes those of its own share first, whose inputs it is likely to have
  in its cache, and then what is left of the others'. So it only ever waits for tiles that running cores hold, and one
  that starts late catches up. The last to leave clears the counters for the next launch.

  Counters lie 32 ints apart: the finished tiles and the departures, then the next tile of each core's share.
  A core's `progress` is the first tile of its wave, the shares that it found empty, and the tiles that it took.
#}

{# A tile of this wave, or -1 once all of them are finished. #}
{% macro take_tile(dialect, width) %}
void relax(void) __asm__("llvm.x86.sse2.pause");

__attribute__((noinline)) int take_tile(volatile global int* counters, int cores, int tiles, int4* progress) {
    const int first = progress->x;
    for (; progress->y < cores && counters[0] < first + tiles; ++progress->y) {
        const long owner = ((int)get_group_id(0) + progress->y) % cores;
        const int start = first + (owner * tiles + cores - 1) / cores;
        const int end = first + ((owner + 1) * tiles + cores - 1) / cores;
        volatile global int* next = counters + 32 * (owner + 1);
        for (int seen; start < end && (seen = *next) < end;)
            if (atomic_cmpxchg(next, seen, max(seen, start) + 1) == seen) {
                ++progress->z;
                return max(seen, start) - first;
            }
    }
    if (progress->z) atomic_add(counters, progress->z);
    while (counters[0] < first + tiles) relax();
    *progress = (int4)(first + tiles, 0, 0, 0);
    return -1;
}
{% endmacro %}

{% macro leave_cores(dialect, width) %}
void leave_cores(volatile global int* counters, int cores) {
    if (atomic_inc(counters + 1) < cores - 1) return;
    for (int counter = 0; counter <= cores; ++counter) counters[32 * counter] = 0;
    counters[1] = 0;
}
{% endmacro %}
