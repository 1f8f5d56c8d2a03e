{# The ways in which LiteRT's reference kernels multiply an integer by `multiplier * 2^(exponent - 31)`. #}

{# x / 2^shift, to nearest, with ties away from zero. #}
{% macro rounding_shift(dialect, width) %}
int$ rounding_shift$(int$ x, int$ shift) {
    const int$ mask = as_int$(((uint$)1 << as_uint$(shift)) - 1);
    return (x >> shift) - ((((mask >> 1) - (x >> 31)) - (x & mask)) >> 31);
}
{% endmacro %}

{# The high half of 2 * a * b, to nearest, with ties upward. Not for a and b both INT_MIN. #}
{% macro doubling_high_product(dialect, width) %}
int$ doubling_high_product$(int$ a, int$ b) {
{% if dialect.startswith("x86") and width >= 4 %}
  {# Its multiplier takes every other lane. #}
    const long{{ width // 2 }} x = as_long{{ width // 2 }}(a), y = as_long{{ width // 2 }}(b);
    const int$ even = as_int$(((x << 32 >> 32) * (y << 32 >> 32) + (1 << 30)) << 1);
    int$ both = as_int$(((x >> 32) * (y >> 32) + (1 << 30)) << 1);
    both.even = even.odd;
    return both;
{% else %}
    return convert_int$((convert_long$(a) * convert_long$(b) + (1 << 30)) >> 31);
{% endif %}
}
{% endmacro %}

{# Rounds twice. This form is for exponents of at most 0, and takes their negative. #}
{% macro rescale_down(dialect, width) %}
int$ rescale_down$(int$ x, int$ multiplier, int$ shift) {
    return rounding_shift$(doubling_high_product$(x, multiplier), shift);
}
{% endmacro %}

{#
  The same in one shift, for |x| < 2^29 and shifts up to 30. The high half of 4x * multiplier has one bit more than
  the first rounding keeps, so both roundings' halves can be added to it. `tie` is -2 where a tie is to go down.
#}
{% macro rescale_small(dialect, width) %}
int$ rescale_small$(int$ x, int$ multiplier, int$ shift, int$ tie) {
    const int$ high = convert_int$(convert_long$(x << 2) * convert_long$(multiplier) >> 32);
    return (high + (((int$)1 << shift) | 1) + (high >> 31 & tie)) >> (shift + 1);
}
{% endmacro %}

{% macro rescale(dialect, width) %}
int$ rescale$(int$ x, int$ multiplier, int$ exponent) {
    return rescale_down$(x << max(exponent, (int$)0), multiplier, max(-exponent, (int$)0));
}
{% endmacro %}

{# For 64-bit sums: the multiplier is rounded to 15 bits, and the product once, with ties upward. #}
{% macro rescale_wide(dialect, width) %}
int$ rescale_wide$(long$ x, int$ multiplier, int$ exponent) {
    const long$ reduced = convert_long$((min(multiplier, (int$)0x7FFF0000) + (1 << 15)) >> 16);
    const long$ shift = convert_long$(15 - exponent);
    return convert_int$((x * reduced + ((long$)1 << (shift - 1))) >> shift);
}
{% endmacro %}

{# round((double)x * m) without doubles, for m = mantissa * 2^-shift with a mantissa of 53 bits and 1 < shift < 128.
   The 128-bit product is rounded to 53 bits first, as the double would be. The result saturates at 2^30. #}
{% macro rescale_as_double(dialect, width) %}
int$ rescale_as_double$(long$ x, long$ mantissa, int$ shift) {
{% if width > 1 %}
  {% set half = "rescale_as_double" ~ (width // 2 if width > 2 else "") %}
    return (int$)({{ half }}(x.lo, mantissa.lo, shift.lo), {{ half }}(x.hi, mantissa.hi, shift.hi));
{% else %}
    ulong high = mul_hi(abs(x), (ulong)mantissa), low = abs(x) * (ulong)mantissa;
    const int excess = (high ? 128 - (int)clz(high) : 64 - (int)clz(low)) - 53;
    if (excess > 0) {
        const ulong rounded = low + (1UL << (excess - 1));
        high += rounded < low;
        low = rounded;
    }
    const int kept = shift - 1;
    const ulong doubled = kept >= 64 ? high >> (kept - 64) : high >> kept ? 1UL << 31 : high << (64 - kept) | low >> kept;
    const int magnitude = (int)((min(doubled, 1UL << 31) + 1) >> 1);
    return x < 0 ? -magnitude : magnitude;
{% endif %}
}
{% endmacro %}

{# The same up to 2^17, from an estimate of x * m that is off by three float roundings: only a near tie needs more. #}
{% macro rescale_by_estimate(dialect, width) %}
int$ rescale_by_estimate$(float$ estimate, long$ x, long$ mantissa, int$ shift) {
    estimate = clamp(estimate, (float$)-0x1p17f, (float$)0x1p17f);
    const float$ nearest = rint(estimate);
    const int$ is_close = 0.5f - fabs(estimate - nearest) <= fabs(estimate) * 0x1p-22f;
    return {{ "any" if width > 1 }}(is_close) ? rescale_as_double$(x, mantissa, shift) : convert_int$(nearest);
}
{% endmacro %}
