{# Each macro defines the C function of its name, for one dialect and vector width. `$` stands for the width. #}

{# Clamps as TFLite's activations do: a NaN stays. #}
{% macro limit(dialect, width) %}
float$ limit$(float$ x, float$ low, float$ high) {
{% if dialect == "ptx" and width > 1 %}
    return (float$)(limit{{ width // 2 if width > 2 }}(x.lo, low.lo, high.lo), limit{{ width // 2 if width > 2 }}(x.hi, low.hi, high.hi));
{% elif dialect == "ptx" %}
    __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
    __asm__("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
    return x;
{% else %}
    x = x < low ? low : x;
    return x > high ? high : x;
{% endif %}
}
{% endmacro %}

{% macro widen_half(dialect, width) %}
float$ widen_half$(ushort$ bits) {
{% if dialect == "ptx" and width > 1 %}
    return (float$)(widen_half{{ width // 2 if width > 2 }}(bits.lo), widen_half{{ width // 2 if width > 2 }}(bits.hi));
{% elif dialect == "ptx" %}
    float x;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
{% else %}
    return vload_half$(0, (const private half*)&bits);
{% endif %}
}
{% endmacro %}

{% macro narrow_half(dialect, width) %}
ushort$ narrow_half$(float$ x) {
{% if dialect == "ptx" and width > 2 %}
    return (ushort$)(narrow_half{{ width // 2 }}(x.lo), narrow_half{{ width // 2 }}(x.hi));
{% elif dialect == "ptx" and width == 2 %}
    uint bits;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x.y), "f"(x.x));
    return as_ushort2(bits);
{% else %}
    ushort$ bits;
    vstore_half$_rte(x, 0, (private half*)&bits);
    return bits;
{% endif %}
}
{% endmacro %}

{% macro exceeds_half(dialect, width) %}
int$ exceeds_half$(float$ x) {
    return fabs(x) > 65504.0f;
}
{% endmacro %}
