"""Convert a trained sample model with TensorFlow's converter, to float32 and to int8."""

import keras
import numpy as np
import tensorflow as tf

from sample_data import MODELS, Task
from sample_metadata import with_metadata

CALIBRATION_COUNT = 200


def export(model: keras.Model, task: Task, inputs: np.ndarray) -> None:
    """Write both files. `inputs` are normalized training images: they give the input's size and the int8 ranges."""
    held_out = task.held_out()
    score = task.metric(model.predict(task.normalize(held_out.images), verbose=0), held_out.targets)
    print(f"{task.metric.__name__} on held-out data: {score:.4f}")

    image = keras.Input(batch_shape=(1, *inputs.shape[1:]), name="image")
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, {task.output_name: model(image)}))
    (MODELS / f"{task.name}_f32.tflite").write_bytes(with_metadata(converter.convert(), task))

    calibration = np.random.default_rng(0).choice(inputs, CALIBRATION_COUNT, replace=False)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([example[None]] for example in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (MODELS / f"{task.name}_i8.tflite").write_bytes(with_metadata(converter.convert(), task))
