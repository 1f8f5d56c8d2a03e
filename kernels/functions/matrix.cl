{#
  A 16x8 tile of sums, on 32 work-items. Lane 4 * g + t has columns 2t and 2t + 1 of rows g and g + 8, and brings
  two words of each of those rows and two words of column g. The portable twin exchanges them through local memory,
  so all work-items of the group must call it together.
#}
{% macro _tile(dialect, name, type, shape_and_types, product) %}
{{ type }}4 matrix_{{ name }}_tile({{ type }}4 sum, uint2 upper, uint2 lower, uint2 weights, local uchar* scratch) {
{% if dialect == "ptx" %}
  {% set register = "f" if type == "float" else "r" %}
    {{ type }} a = sum.s0, b = sum.s1, c = sum.s2, d = sum.s3;
    __asm__("mma.sync.aligned.{{ shape_and_types }} { %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
        : "+{{ register }}"(a), "+{{ register }}"(b), "+{{ register }}"(c), "+{{ register }}"(d)
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(weights.x), "r"(weights.y));
    return ({{ type }}4)(a, b, c, d);
{% else %}
    const int item = get_local_id(0), size = get_local_size(0);
    local uint* words = (local uint*)scratch;
    barrier(CLK_LOCAL_MEM_FENCE);
    vstore2(upper, item, words);
    vstore2(lower, item + size, words);
    vstore2(weights, item + 2 * size, words);
    barrier(CLK_LOCAL_MEM_FENCE);
    const local uint* row = words + item / 4 * 8;
    const local uint* column = words + 4 * size + item / 32 * 64 + item % 4 * 16;
    #pragma unroll 1
    for (int k = 0; k < 8; ++k) {
        const uint2 both = (uint2)(column[k], column[k + 8]);
        sum.lo = {{ product }}2(sum.lo, row[k], both);
        sum.hi = {{ product }}2(sum.hi, row[k + 2 * size], both);
    }
    return sum;
{% endif %}
}
{% endmacro %}

{% macro matrix_tf32_tile(dialect, width) %}
{{ _tile(dialect, "tf32", "float", "m16n8k8.row.col.f32.tf32.tf32.f32", "multiply_tf32_to_float") }}
{% endmacro %}

{% macro matrix_bfloat16_tile(dialect, width) %}
{{ _tile(dialect, "bfloat16", "float", "m16n8k16.row.col.f32.bf16.bf16.f32", "multiply_bfloat16_to_float") }}
{% endmacro %}

{% macro matrix_float16_tile(dialect, width) %}
{{ _tile(dialect, "float16", "float", "m16n8k16.row.col.f32.f16.f16.f32", "multiply_float16_to_float") }}
{% endmacro %}

{% macro matrix_int8_tile(dialect, width) %}
{{ _tile(dialect, "int8", "int", "m16n8k32.row.col.s32.s8.s8.s32", "multiply_int8_to_int") }}
{% endmacro %}

{% macro matrix_uint8_tile(dialect, width) %}
{{ _tile(dialect, "uint8", "int", "m16n8k32.row.col.s32.u8.s8.s32", "multiply_uint8_to_int") }}
{% endmacro %}

{#
  Float32 on the matrix unit. With x = x_high + x_low, where x_high is x rounded to the 19 bits of TF32,

      x * w = x_high * w_high + (x_low * w_high + x_high * w_low), but for 2^-24 of it.

  The bracket takes two more TF32 products. Or it takes one in bfloat16, with both factors of each side in one word:
  that errs about as much as a float32 sum of some hundred terms, so it is for long sums only.
  Both formats have float32's range, so nothing needs scaling.
#}

{# Finite even in bfloat16, so that an infinity is all in the low part and never meets a weight's low part. #}
{% macro input_high_part(dialect, width) %}
uint$ input_high_part$(uint$ x) {
    return (as_uint$(fmin(fmax(as_float$(x), -0x1.FECp127f), 0x1.FECp127f)) + 0x1000u) & 0xFFFFE000u;
}
{% endmacro %}

{# The matrix unit ignores the last 13 bits of a weight. They hold its low part (see `split_weights`). #}
{% macro weight_low_part(dialect, width) %}
uint$ weight_low_part$(uint$ w) {
{% if dialect == "ptx" and width > 1 %}
    return (uint$)(weight_low_part{{ width // 2 if width > 2 }}(w.lo), weight_low_part{{ width // 2 if width > 2 }}(w.hi));
{% else %}
    uint$ middle = (w & 0xFFFFE000u) | 0x1000u;
  {% if dialect == "ptx" %}
    __asm__("lop3.b32 %0, %1, 0xFFFFE000, 0x1000, 0xEA;" : "=r"(middle) : "r"(w));
  {% endif %}
    return as_uint$(as_float$(w) - as_float$(middle));
{% endif %}
}
{% endmacro %}

{% macro bfloat16_pair(dialect, width) %}
uint$ bfloat16_pair$(uint$ first, uint$ second) {
{% if dialect == "ptx" and width > 1 %}
  {% set half = "bfloat16_pair" ~ (width // 2 if width > 2 else "") %}
    return (uint$)({{ half }}(first.lo, second.lo), {{ half }}(first.hi, second.hi));
{% elif dialect == "ptx" %}
    uint pair;
    __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(as_float(second)), "f"(as_float(first)));
    return pair;
{% else %}
    const uint$ rounded = isnan(as_float$(first)) ? first : first + 0x8000u;
    return rounded >> 16 | ((second + 0x8000u) & 0xFFFF0000u);
{% endif %}
}
{% endmacro %}
