{#
  The exponential function of x <= 0, and the activations that are made of it. A CPU's library takes 60 times as long
  for a denormal result, which is what a mask before a softmax asks for. So x86 gets a polynomial with no branch.
#}

{# exp(x) = scale * (1 + excess), where scale is a power of two, and 0 from about -88 down. #}
{% macro _scale_and_excess() %}
    x = x < -88.0f ? -88.0f : x;
    const float$ bias = 0x1.8p23f + 127, rounded = fma(x, (float$)1.44269504f, bias);
    const float$ scale = as_float$(as_uint$(rounded) << 23), rest = fma(rounded - bias, (float$)-0.693147182f, x);
    float$ series = 0.00138581023f;
{% for coefficient in (0.00836674301, 0.0416676002, 0.166665415, 0.499999967, 1.0) %}
    series = fma(series, rest, (float$){{ coefficient }}f);
{% endfor %}
    const float$ excess = series * rest;
{% endmacro %}

{% macro decay(dialect, width) %}
float$ decay$(float$ x) {
{% if dialect.startswith("x86") %}
{{ _scale_and_excess() }}
    return fma(scale, excess, scale);
{% else %}
    return exp(x);
{% endif %}
}
{% endmacro %}

{% macro decay_minus_one(dialect, width) %}
float$ decay_minus_one$(float$ x) {
{% if dialect.startswith("x86") %}
{{ _scale_and_excess() }}
    return fma(scale, excess, scale - 1.0f);
{% else %}
    return expm1(x);
{% endif %}
}
{% endmacro %}

{# NVIDIA's native functions are good to a few units in the last place; others promise nothing. #}
{% macro logistic(dialect, width) %}
float$ logistic$(float$ x) {
{% if dialect.startswith("x86") %}
    const float$ power = decay$(-fabs(x));
    return (x < 0.0f ? power : 1.0f) / (1.0f + power);
{% else %}
    return {{ "native_recip(1.0f + native_exp(-x))" if dialect == "ptx" else "1.0f / (1.0f + exp(-x))" }};
{% endif %}
}
{% endmacro %}

{% macro hyperbolic_tangent(dialect, width) %}
float$ hyperbolic_tangent$(float$ x) {
{% if dialect.startswith("x86") %}
    const float$ drop = decay_minus_one$(-2.0f * fabs(x));
    return copysign(drop / (2.0f + drop), x);
{% else %}
    return tanh(x);
{% endif %}
}
{% endmacro %}

{#
  x times the normal distribution's share below x. With z = |x| / sqrt(2) and t = 1 / (1 + z / 2), the tail is
  t * exp(p(t) - z^2) / 2, for a least-squares polynomial p that is good to 1e-6. That is several times as fast as erfc.
#}
{% macro gaussian_unit(dialect, width) %}
float$ gaussian_unit$(float$ x) {
    const float$ t = {{ "native_recip" if dialect == "ptx" else "1.0f / " }}(1.0f + 0.353553391f * fabs(x));
    float$ p = -0.1908061f;
{% for coefficient in (0.764272669, -1.02303636, 0.370059909, -0.0502213281, 0.397070626, 0.998107234, -1.26544743) %}
    p = fma(p, t, (float$){{ coefficient }}f);
{% endfor %}
    const float$ tail = 0.5f * t * decay$(p - 0.5f * x * x);
    return x * (x < 0.0f ? tail : 1.0f - tail);
}
{% endmacro %}
