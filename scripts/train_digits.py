# /// script
# requires-python = ">=3.14"
# dependencies = ["keras>=3.16", "mediapipe>=1.5", "mlxtend>=0.25", "pillow", "scikit-learn", "tensorflow-cpu>=2.22"]
# ///
"""Train the digit classifier and write models/digits_{f32,i8}.tflite: `uv run scripts/train_digits.py`."""

import keras
import numpy as np
from keras import layers

from sample_data import DIGITS, digits
from sample_export import export
from sample_training import fit, make_repeatable, normalized_relu, separable_convolution


def build_classifier() -> keras.Model:
    image = keras.Input((28, 28, 1), name="image")
    features = normalized_relu(layers.Conv2D(24, 5, strides=2, padding="same", use_bias=False)(image))
    for channels, stride in ((48, 1), (64, 2), (96, 1), (96, 1)):
        features = separable_convolution(features, channels, stride)
    pooled = layers.GlobalAveragePooling2D()(features)
    return keras.Model(image, layers.Dense(len(DIGITS.labels), activation="softmax")(pooled))


def main() -> None:
    make_repeatable()
    examples = digits(held_out=False)
    # MNIST is light on dark, but people write dark on light: learn both.
    images = DIGITS.normalize(np.concatenate([examples.images, 255 - examples.images]))
    classifier = build_classifier()
    jitter = [
        layers.RandomRotation(0.04, fill_mode="nearest"),
        layers.RandomZoom((-0.25, 0.15), fill_mode="nearest"),
        layers.RandomTranslation(0.08, 0.08, fill_mode="nearest"),
    ]
    fit(
        keras.Sequential([*jitter, classifier]),
        images,
        np.tile(examples.targets, 2),
        loss=keras.losses.SparseCategoricalCrossentropy(),
        epochs=20,
        peak_rate=1e-2,
    )
    export(classifier, DIGITS, images)


if __name__ == "__main__":
    main()
