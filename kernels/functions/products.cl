{# sum + the dot product of one word of inputs with each of `width` words of weights. #}

{% macro multiply_float32_to_float(dialect, width) %}
float$ multiply_float32_to_float$(float$ sum, uint input, uint$ weights) {
    return fma((float$)(as_float(input)), as_float$(weights), sum);
}
{% endmacro %}

{% macro multiply_tf32_to_float(dialect, width) %}
float$ multiply_tf32_to_float$(float$ sum, uint input, uint$ weights) {
    return multiply_float32_to_float$(sum, input & 0xFFFFE000u, weights & 0xFFFFE000u);
}
{% endmacro %}

{# The matrix unit's products do not overflow, and an infinite sum stays as it is. #}
{% macro multiply_bfloat16_to_float(dialect, width) %}
float$ multiply_bfloat16_to_float$(float$ sum, uint input, uint$ weights) {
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
{{ type }}$ multiply_{{ name }}_to_{{ type }}$({{ type }}$ sum, uint input, uint$ weights) {
{% for shift in range(0, 32, bits) %}
    sum += convert_{{ type }}$((int)({{ input }})(input >> {{ shift }}) * (as_int$(weights << {{ 32 - bits - shift }}) >> {{ 32 - bits }}));
{% endfor %}
    return sum;
}
{% endmacro %}

{% macro multiply_int8_to_int(dialect, width) %}{{ _integers("int8", "int", "char", 8) }}{% endmacro %}
{% macro multiply_uint8_to_int(dialect, width) %}{{ _integers("uint8", "int", "uchar", 8) }}{% endmacro %}
{% macro multiply_int16_to_int(dialect, width) %}{{ _integers("int16", "int", "short", 16) }}{% endmacro %}
{% macro multiply_int16_to_long(dialect, width) %}{{ _integers("int16", "long", "short", 16) }}{% endmacro %}
