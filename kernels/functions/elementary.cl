{# Functions of single elements that OpenCL lacks, or defines otherwise than LiteRT. #}

{# max(x, 0), but a NaN stays. #}
{% macro rectify(dialect, width) %}
float$ rectify$(float$ x) {
    return x < 0.0f ? 0.0f : x;
}
{% endmacro %}

{# The floor of the exact quotient, which the rounded one may overstep. #}
{% macro floor_divide(dialect, width) %}
float$ floor_divide$(float$ x, float$ y) {
    const float$ quotient = floor(x / y);
    return fma(-quotient, y, x) * sign(y) < 0.0f ? quotient - 1.0f : quotient;
}
{% endmacro %}

{% macro floor_modulo(dialect, width) %}
float$ floor_modulo$(float$ x, float$ y) {
    const float$ rest = fmod(x, y);
    return (rest != 0.0f) & ((y < 0.0f) != (rest < 0.0f)) ? rest + y : rest;
}
{% endmacro %}

{% macro integer_power(dialect, width) %}
int$ integer_power$(int$ base, int$ exponent) {
    uint$ power = 1, square = as_uint$(base);
    for (int bit = 0; bit < 31; ++bit, square *= square) power = (exponent >> bit & 1) != 0 ? power * square : power;
    return as_int$(power);
}
{% endmacro %}

{# An int that sorts as the float does. The two zeros are equal, and NaN is lowest. #}
{% macro order_of(dialect, width) %}
int$ order_of$(float$ x) {
    const int$ magnitude = as_int$(x) & INT_MAX;
    return magnitude > 0x7F800000 ? INT_MIN : as_int$(x) < 0 ? -magnitude : magnitude;
}
{% endmacro %}

{% macro wrapping_add(dialect, width) %}
int$ wrapping_add$(int$ a, int$ b) {
    return as_int$(as_uint$(a) + as_uint$(b));
}
{% endmacro %}

{# Not yet clamped. What an int cannot hold becomes INT_MIN, as in LiteRT on x86. #}
{% macro quantize(dialect, width) %}
int$ quantize$(float$ x, float$ scale, int$ zero) {
    const float$ steps = round(x / scale);
    return wrapping_add$(convert_int$(fabs(steps) < 0x1p31f ? steps : -0x1p31f), zero);
}
{% endmacro %}

{# `best` is never NaN, and a NaN `x` is passed over. Either form is one instruction on its device. #}
{% macro larger(dialect, width) %}
float$ larger$(float$ best, float$ x) {
    return {{ "fmax(best, x)" if dialect == "ptx" else "x > best ? x : best" }};
}
{% endmacro %}

{% macro smaller(dialect, width) %}
float$ smaller$(float$ best, float$ x) {
    return {{ "fmin(best, x)" if dialect == "ptx" else "x < best ? x : best" }};
}
{% endmacro %}

{# For AVX-512: one of the 256 bytes that four vectors hold, in the highest byte of each lane. #}
{% macro permuted_byte(dialect, width) %}
int16 vpermi2d(int16, int16, int16) __asm__("llvm.x86.avx512.vpermi2var.d.512");

int16 permuted_byte16(int16 position, int16 first, int16 second, int16 third, int16 fourth) {
    const int16 word = position >> 2;
    return (position < 128 ? vpermi2d(first, word, second) : vpermi2d(third, word, fourth)) << (~position << 3);
}
{% endmacro %}
