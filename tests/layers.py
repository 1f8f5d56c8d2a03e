"""A builder of layers in any number format, with weights and scales that keep values from dying out or saturating."""

import math

import numpy as np
from builder import SAME, Builder

FORMATS = ("float32", "int8", "uint8", "int16")


class Layers(Builder):
    def grid(self, dtype):
        """A quantization for values of up to about 4."""
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return None
        zero_point = {"int8": 0, "uint8": 128}.get(dtype.name)
        zero_point = 0 if zero_point is None else zero_point + self.generator.integers(-40, 40)
        return self.generator.uniform(5, 10) / 256**dtype.itemsize, zero_point

    def image(self, shape, dtype="float32"):
        return self.input(shape, dtype, self.grid(dtype))

    def weights(self, source, shape, terms, channel_axis=0, per_channel=True):
        """Weights and a bias, for sums of `terms` products."""
        channels = shape[channel_axis]
        if source.dtype.kind == "f":
            values = self.generator.standard_normal(shape) / math.sqrt(terms)
            return self.constant(values, np.float32), self.random((channels,))
        is_unsigned = source.dtype == np.uint8
        scales = self.generator.uniform(0.5, 1.2, channels if per_channel and not is_unsigned else 1)
        scales = np.float32(scales / (74 * math.sqrt(terms)))
        zero_point = self.generator.integers(120, 136) if is_unsigned else 0
        weights = self.random(shape, np.uint8 if is_unsigned else np.int8, (scales, zero_point, channel_axis))
        weights.data = np.maximum(weights.data, -127) if not is_unsigned else weights.data
        bias_type = np.int64 if source.dtype == np.int16 else np.int32
        return weights, self.random((channels,), bias_type, (scales * source.quantization.scale, 0, 0))

    def rescaling(self, name, inputs, like, **options):
        """An operator whose output has the type of `like`, and a scale of its own."""
        return self.op(name, inputs, dtype=like.dtype, quantization=self.grid(like.dtype), **options)

    def convolution(self, x, channels, kernel=(1, 1), groups=1, **options):
        shape = (channels, *kernel, x.shape[3] // groups)
        return self.rescaling("CONV_2D", [x, *self.weights(x, shape, math.prod(shape[1:]))], x, **options)

    def depthwise(self, x, kernel=(3, 3), multiplier=1, **options):
        weights = self.weights(x, (1, *kernel, x.shape[3] * multiplier), math.prod(kernel), 3)
        return self.rescaling("DEPTHWISE_CONV_2D", [x, *weights], x, depth_multiplier=multiplier, **options)

    def transposed_convolution(self, x, channels, kernel=(3, 3), strides=(2, 2), padding=SAME, spare=(0, 0)):
        """`spare`, below the strides, picks one of the legal output sizes."""
        axes = zip(x.shape[1:3], kernel, strides, spare, strict=True)
        size = [(n - 1) * stride + (1 if padding == SAME else length) + more for n, length, stride, more in axes]
        weights, bias = self.weights(x, (channels, *kernel, x.shape[3]), math.prod(kernel) * x.shape[3])
        inputs = [[x.shape[0], *size, channels], weights, x, bias]
        return self.rescaling("TRANSPOSE_CONV", inputs, x, stride_h=strides[0], stride_w=strides[1], padding=padding)

    def dense(self, x, columns, **options):
        weights = self.weights(x, (columns, x.shape[-1]), x.shape[-1], per_channel=False)
        return self.rescaling("FULLY_CONNECTED", [x, *weights], x, **options)

    def add(self, first, second, **options):
        return self.rescaling("ADD", [first, second], first, **options)

    def on_cpu(self, x):
        """The same values, by way of a type that no device takes."""
        wide = self.op("CAST", [x], x.shape, np.float64)
        return self.op("CAST", [wide], x.shape, x.dtype, x.quantization)
