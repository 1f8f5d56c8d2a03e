{# LiteRT rounds each product and each sum, so only an explicit fma may join them. #}
#pragma OPENCL FP_CONTRACT OFF
