"""The layers and the training loop that the sample models share."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

BATCH_SIZE = 16


def make_repeatable() -> None:
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    # The order of summation, and so the weights, would otherwise depend on the number of cores.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)


def normalized_relu(features: keras.KerasTensor) -> keras.KerasTensor:
    return layers.ReLU()(layers.BatchNormalization(momentum=0.95)(features))


def separable_convolution(features: keras.KerasTensor, channels: int, stride: int = 1) -> keras.KerasTensor:
    features = normalized_relu(layers.DepthwiseConv2D(3, stride, padding="same", use_bias=False)(features))
    return normalized_relu(layers.Conv2D(channels, 1, use_bias=False)(features))


def fit(
    model: keras.Model, inputs: np.ndarray, targets: np.ndarray, *, loss: keras.Loss, epochs: int, peak_rate: float
) -> None:
    """Adam, with a short warm-up and then a cosine decay to zero."""
    steps = epochs * len(inputs) // BATCH_SIZE
    warm_up = steps // 20
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps - warm_up, warmup_target=peak_rate, warmup_steps=warm_up)
    model.compile(keras.optimizers.Adam(rate), loss)
    model.fit(inputs, targets, batch_size=BATCH_SIZE, epochs=epochs, verbose=2)
