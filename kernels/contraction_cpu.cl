{#
  The frame of a matrix product on a CPU. One work-item keeps `choice.rows` rows by `choice.blocks` vectors of sums in
  registers. It takes all the tile's rows past the same weights, while those are in the nearest cache.
#}
#pragma nounroll
for (int column_pass = 0; column_pass < {{ tile.column_passes }}; ++column_pass) {
  #pragma nounroll
  for (int row_pass = 0; row_pass < {{ tile.row_passes }}; ++row_pass) {
{% block accumulate scoped %}{% endblock %}
{% block finish scoped %}{% endblock %}
  }
}
