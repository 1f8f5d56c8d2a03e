# /// script
# requires-python = ">=3.14"
# dependencies = ["keras>=3.16", "mediapipe>=1.5", "mlxtend>=0.25", "pillow", "scikit-learn", "tensorflow-cpu>=2.22"]
# ///
"""Train the shape segmenter and write models/segmenter_{f32,i8}.tflite: `uv run scripts/train_segmenter.py`."""

import keras
import tensorflow as tf
from keras import layers

from sample_data import SCENE_SIZE, SEGMENTER, scenes
from sample_export import export
from sample_training import fit, make_repeatable, normalized_relu, separable_convolution


def atrous_block(features: keras.KerasTensor, rate: int) -> keras.KerasTensor:
    """A residual separable convolution, dilated by `rate`.

    The converter folds a lone convolution between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND into a dilated one.
    With the pointwise convolution between them too, both operators stay in the file.
    """
    block = [rate, rate]
    margins = [[0, -size % rate] for size in features.shape[1:3]]
    phases = layers.Lambda(lambda x: tf.space_to_batch(x, block, margins))(features)
    phases = separable_convolution(phases, features.shape[-1])
    return features + layers.Lambda(lambda x: tf.batch_to_space(x, block, margins))(phases)


def build_segmenter() -> keras.Model:
    image = keras.Input((SCENE_SIZE, SCENE_SIZE, 3), name="image")
    edges = normalized_relu(layers.Conv2D(16, 3, strides=2, padding="same", use_bias=False)(image))
    features = normalized_relu(layers.Conv2D(32, 3, strides=2, padding="same", use_bias=False)(edges))
    features = normalized_relu(layers.Conv2D(32, 3, padding="same", use_bias=False)(features))
    for rate in (2, 3, 5, 2):
        features = atrous_block(features, rate)
    features = normalized_relu(layers.Conv2DTranspose(16, 3, strides=2, padding="same", use_bias=False)(features))
    logits = layers.Conv2DTranspose(len(SEGMENTER.labels), 4, strides=2, padding="same")(features + edges)
    return keras.Model(image, logits)


def main() -> None:
    make_repeatable()
    examples = scenes(6000, seed=0)
    images = SEGMENTER.normalize(examples.images)
    segmenter = build_segmenter()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    fit(segmenter, images, examples.targets, loss=loss, epochs=8, peak_rate=1.5e-2)
    export(segmenter, SEGMENTER, images)


if __name__ == "__main__":
    main()
