{#
  The fixed-point approximations of LiteRT's reference kernels, step for step. Qn is a number with n bits before the
  point; the doubling high product of a Qm and a Qn is a Q(m + n).
#}

{% macro saturating_shift(dialect, width) %}
int$ saturating_shift$(int$ x, int$ shift) {
    return convert_int$_sat(convert_long$(x) << convert_long$(shift));
}
{% endmacro %}

{# 1 / (1 + x) for a Q0 in [0, 1): three of Newton's steps in Q2, from 48/17 - 32/17 * (1 + x) / 2. #}
{% macro reciprocal_of_one_plus(dialect, width) %}
int$ reciprocal_of_one_plus$(int$ x) {
    const int$ halved = rhadd(x, (int$)INT_MAX);
    int$ guess = 1515870810 + doubling_high_product$(halved, -1010580540);
    for (int step = 0; step < 3; ++step)
        guess += saturating_shift$(doubling_high_product$(guess, (1 << 29) - doubling_high_product$(halved, guess)), 2);
    return saturating_shift$(guess, 1);
}
{% endmacro %}

{# The reciprocal of a positive number that has been scaled by a power of two into [1, 2), as a Q0. #}
{% macro normalized_reciprocal(dialect, width) %}
int$ normalized_reciprocal$(int$ x) {
    return reciprocal_of_one_plus$((x << clz(x)) & INT_MAX);
}
{% endmacro %}

{# The logarithm of a Q12 of at least 1, as a Q5: a power of two that ends in a quarter, and a rational function. #}
{% macro fixed_logarithm(dialect, width) %}
int$ fixed_logarithm$(int$ x) {
    const int$ root_half = 1518500250, fourth_root_half = 1805811301;
    const int$ room = clz(x) - 1, other_room = clz(doubling_high_product$(x, root_half)) - 1;
    const int$ r = min(saturating_shift$(doubling_high_product$(x << room, root_half), 1), saturating_shift$(x, other_room));
    const int$ power = max(((11 - room) << 25) + (1 << 23), ((12 - other_room) << 25) - (1 << 23));
    const int$ p = rhadd(r, fourth_root_half), q = 2 * (r - fourth_root_half), square = doubling_high_product$(q, q);
    const int$ above = doubling_high_product$(q, r) + doubling_high_product$(doubling_high_product$(q, square), 117049297);
    const int$ below = doubling_high_product$(p, 1057819769 + q + doubling_high_product$(square, 127690142));
    const int$ inverse = reciprocal_of_one_plus$(below + doubling_high_product$(q, 638450708));
    const int$ rest = doubling_high_product$(rounding_shift$(above, 6), inverse);
    return saturating_shift$(doubling_high_product$(power, 1488522236) + rest, 1);
}
{% endmacro %}

{# 1 / sqrt(x) is inverse_root_multiplier(x) * 2^(-31 - inverse_root_shift(x)). #}
{% macro inverse_root_shift(dialect, width) %}
int$ inverse_root_shift$(int$ x) {
    return x <= 1 ? 0 : max(12 - (clz(x) - 1) / 2, (int$)0);
}
{% endmacro %}

{# Five of Newton's steps in Q3, for x scaled by a power of four into [2^27, 2^29). #}
{% macro inverse_root_multiplier(dialect, width) %}
int$ inverse_root_multiplier$(int$ x) {
    const int$ pairs = (clz(x) - 1) / 2 - 1;
    const int$ halved = rounding_shift$((pairs < 0 ? x >> 2 : x << 2 * pairs) >> 1, 1);
    int$ guess = 1 << 28;
    for (int step = 0; step < 5; ++step) {
        const int$ cube = saturating_shift$(doubling_high_product$(doubling_high_product$(guess, guess), guess), 6);
        guess = saturating_shift$(doubling_high_product$(guess, 3 << 27) - doubling_high_product$(halved, cube), 3);
    }
    return x <= 1 ? INT_MAX : doubling_high_product$(guess, 1518500250) << max(pairs - 11, (int$)0);
}
{% endmacro %}

{# x / y * multiplier * 2^(exponent - 31), for y other than 0. One too large to shift is beyond any output's range. #}
{% macro fixed_quotient(dialect, width) %}
int$ fixed_quotient$(int$ x, int$ y, int$ multiplier, int$ exponent) {
    const int$ above = y < 0 ? -x : x, below = y < 0 ? -y : y;
    const int$ room = clz(above ^ (above >> 31)) - 1, shift = 31 - clz(below) + room - exponent;
    const int$ product = doubling_high_product$(doubling_high_product$(above << room, normalized_reciprocal$(below)), multiplier);
    return shift > 31 ? 0 : rounding_shift$(product, max(shift, (int$)1));
}
{% endmacro %}
