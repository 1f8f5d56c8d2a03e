"""Sound files to input tensors."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import soundfile

from cldelegate.media.ports import Port


def sound_tensor(path: Path, port: Port) -> tuple[np.ndarray, str]:
    """Samples in -1..1, cut or padded with silence to the input's length, and a note of what was done to them."""
    try:
        with path.open("rb") as file:
            samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"not a readable sound file: {error.error_string}") from error
    if not len(samples):
        raise ValueError("it holds no sound")
    if port.metadata.sample_rate and port.metadata.sample_rate != rate:
        raise ValueError(f"it is sampled at {rate} Hz, but the model needs {port.metadata.sample_rate} Hz")
    shape, time_axis = list(port.shape), _time_axis(port)
    if time_axis in port.free_axes:
        shape[time_axis] = len(samples)
    length, channels = shape[time_axis], port.size // port.shape[time_axis]
    note = f"sound at {rate} Hz"
    if len(samples) != length:
        note += f", {'cut' if len(samples) > length else 'padded'} from {len(samples)} to {length} samples"
    if samples.shape[1] != channels:
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    samples = np.pad(samples[:length], ((0, max(length - len(samples), 0)), (0, 0)))
    if port.dtype.kind == "i" and not port.scale:
        samples = samples * 2.0 ** (8 * min(port.dtype.itemsize, 2) - 1)
    channels_first = 2 in shape[:time_axis]
    return port.stored(samples.T if channels_first else samples).reshape(shape), note


def _time_axis(port: Port) -> int:
    long_axes = [axis for axis, length in enumerate(port.shape) if length > 2] or port.free_axes[-1:]
    if len(long_axes) != 1 or port.size > 2 * port.shape[long_axes[0]]:
        raise ValueError(f"input {port} is not shaped like a waveform; if it takes features, give them as .npy")
    return long_axes[0]
