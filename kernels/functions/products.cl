{#
  sum + the dot products of `width` words of inputs, most often copies of one, with `width` words of weights.

  The x86 dialects call LLVM's intrinsics by name, since Intel's runtime takes neither assembly nor Clang's builtins.
#}

{% macro multiply_float32_to_float(dialect, width) %}
float$ multiply_float32_to_float$(float$ sum, uint$ input, uint$ weights) {
    return fma(as_float$(input), as_float$(weights), sum);
}
{% endmacro %}

{% macro multiply_tf32_to_float(dialect, width) %}
float$ multiply_tf32_to_float$(float$ sum, uint$ input, uint$ weights) {
    return multiply_float32_to_float$(sum, input & 0xFFFFE000u, weights & 0xFFFFE000u);
}
{% endmacro %}

{# The matrix unit's products do not overflow, and an infinite sum stays as it is. #}
{% macro multiply_bfloat16_to_float(dialect, width) %}
float$ multiply_bfloat16_to_float$(float$ sum, uint$ input, uint$ weights) {
    sum = multiply_float32_to_float$(sum, input << 16, weights << 16);
    return multiply_float32_to_float$(sum, input & 0xFFFF0000u, weights & 0xFFFF0000u);
}
{% endmacro %}

{% macro multiply_float16_to_float(dialect, width) %}
float$ multiply_float16_to_float$(float$ sum, uint input, uint$ weights) {
    const float2 inputs = widen_half2(as_ushort2(input));
    sum = fma((float$)(inputs.x), widen_half$(convert_ushort$(weights & 0xFFFFu)), sum);
    return fma((float$)(inputs.y), widen_half$(convert_ushort$(weights >> 16)), sum);
}
{% endmacro %}

{% macro _integers(name, type, input, bits) %}
{{ type }}$ multiply_{{ name }}_to_{{ type }}$({{ type }}$ sum, uint$ input, uint$ weights) {
{% for shift in range(32 - bits, -1, -bits) %}
    sum += convert_{{ type }}$(as_int$(as_{{ input }}$(input << {{ shift }}) >> {{ 32 - bits }}) * (as_int$(weights << {{ shift }}) >> {{ 32 - bits }}));
{% endfor %}
    return sum;
}
{% endmacro %}

{% macro multiply_int8_to_int(dialect, width) %}{{ _integers("int8", "int", "int", 8) }}{% endmacro %}
{% macro multiply_int16_to_long(dialect, width) %}{{ _integers("int16", "long", "int", 16) }}{% endmacro %}

{% macro multiply_int16_to_int(dialect, width) %}
{% if dialect.startswith("x86") and width >= 4 %}
typedef short halves$ __attribute__((ext_vector_type({{ 2 * width }})));
int$ pmaddwd$(halves$, halves$) __asm__("llvm.x86.{{ {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[width] }}");

int$ multiply_int16_to_int$(int$ sum, uint$ input, uint$ weights) {
    return sum + pmaddwd$(__builtin_astype(input, halves$), __builtin_astype(weights, halves$));
}
{% else %}
{{ _integers("int16", "int", "int", 16) }}
{% endif %}
{% endmacro %}

{% macro multiply_uint8_to_int(dialect, width) %}
{% if width < 4 or not dialect.startswith("x86") %}
{{ _integers("uint8", "int", "uint", 8) }}
{% elif dialect == "x86 vnni intrinsic" %}
typedef char bytes$ __attribute__((ext_vector_type({{ 4 * width }})));
int$ vpdpbusd$(int$, bytes$, bytes$) __asm__("llvm.x86.avx512.vpdpbusd.{{ 32 * width }}");

int$ multiply_uint8_to_int$(int$ sum, uint$ input, uint$ weights) {
    return vpdpbusd$(sum, __builtin_astype(input, bytes$), __builtin_astype(weights, bytes$));
}
{% else %}
int$ multiply_uint8_to_int$(int$ sum, uint$ input, uint$ weights) {
  {% if dialect == "x86 vnni assembly" %}
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(input), "v"(weights));
    return sum;
  {% else %}
    sum = multiply_int16_to_int$(sum, input & 0xFF00FFu, __builtin_astype(__builtin_astype(weights, halves$) << 8 >> 8, uint$));
    return multiply_int16_to_int$(sum, input >> 8 & 0xFF00FFu, __builtin_astype(__builtin_astype(weights, halves$) >> 8, uint$));
  {% endif %}
}
{% endif %}
{% endmacro %}
