# /// script
# requires-python = ">=3.14"
# dependencies = [
#     "keras>=3.16", "mediapipe>=1.5", "mlxtend>=0.25", "pillow", "scikit-image", "scikit-learn",
#     "tensorflow-cpu>=2.22",
# ]
# ///
"""Train the 2x upscaler and write models/upscaler_{f32,i8}.tflite: `uv run scripts/train_upscaler.py`."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import layers
from skimage import color, data

from sample_data import UPSCALER, UPSCALER_INPUT_SIZE, upscaling_pairs
from sample_export import export
from sample_training import fit, make_repeatable


def training_crops(count: int, size: int) -> Iterator[np.ndarray]:
    """Random squares of scikit-image's photos, turned, mirrored, and with their channels shuffled."""
    rng = np.random.default_rng(0)
    photos = [data.astronaut(), data.rocket(), data.immunohistochemistry(), *data.stereo_motorcycle()[:2]]
    photos += [color.gray2rgb(grey) for grey in (data.camera(), data.grass(), data.gravel())]
    for index in range(count):
        photo = photos[index % len(photos)]
        top, left = (rng.integers(extent - size + 1) for extent in photo.shape[:2])
        crop = np.rot90(photo[top : top + size, left : left + size], rng.integers(4))
        yield crop[:, :: rng.choice([1, -1]), rng.permutation(3)]


def build_upscaler() -> keras.Model:
    """Predicts only the detail that bilinear interpolation lacks, which is quick to learn and quantizes well."""
    image = keras.Input((None, None, 3), name="image")
    features = image
    for _ in range(4):
        features = layers.Conv2D(32, 3, padding="same", activation="relu")(features)
    detail = layers.Conv2DTranspose(3, 6, strides=2, padding="same", kernel_initializer="zeros")(features)
    upscaled = layers.UpSampling2D(interpolation="bilinear")(image) + detail
    return keras.Model(image, layers.ReLU(max_value=1.0)(upscaled))


def main() -> None:
    make_repeatable()
    examples = upscaling_pairs(training_crops(16000, size=48))
    upscaler = build_upscaler()
    loss = keras.losses.MeanAbsoluteError()
    fit(upscaler, UPSCALER.normalize(examples.images), examples.targets, loss=loss, epochs=7, peak_rate=3e-3)
    full_size = upscaling_pairs(training_crops(200, size=2 * UPSCALER_INPUT_SIZE))
    export(upscaler, UPSCALER, UPSCALER.normalize(full_size.images))


if __name__ == "__main__":
    main()
