"""The options of the custom operators that need no code from the user."""

from __future__ import annotations

import struct
from typing import Any

from flatbuffers import flexbuffers

# MediaPipe stores a C struct of int32.
_POOLING = ("padding", "stride_w", "stride_h", "filter_width", "filter_height", "fused_activation_function")
_STRUCTS = {"Convolution2DTransposeBias": _POOLING[:3], "MaxPoolingWithArgmax2D": _POOLING, "MaxUnpooling2D": _POOLING}

# LiteRT's own store a FlexBuffer map, which it reads unchecked. These counts must be from 1 to the limit.
_COUNTS = {
    "TFLite_Detection_PostProcess": {"max_detections": 2**16, "max_classes_per_detection": 2**12, "num_classes": 2**20},
    "AudioSpectrogram": {"window_size": 2**20, "stride": 2**20},
    "Mfcc": {"filterbank_channel_count": 2**16, "dct_coefficient_count": 2**16},
}
_MOST_OPTIONS = 64


def decode_custom_options(name: str, stored: bytes) -> dict[str, Any]:
    if fields := _STRUCTS.get(name):
        if len(stored) < 4 * len(fields):
            raise ValueError(f"its options have {len(stored)} bytes, but need {4 * len(fields)}")
        options = dict(zip(fields, struct.unpack_from(f"<{len(fields)}i", stored), strict=True))
        return options | {"padding": options["padding"] - 1}  # the C enumeration starts with "unknown"
    if name not in _COUNTS:
        return {}
    options = _numbers_in_map(stored)
    for option, limit in _COUNTS[name].items():
        if not 1 <= options.get(option, 0) <= limit:
            raise ValueError(f"{option} is {options.get(option, 'missing')}, but must be from 1 to {limit}")
    return options


def _numbers_in_map(stored: bytes) -> dict[str, Any]:
    try:
        entries = flexbuffers.GetRoot(stored).AsMap
        keys = [entries.Keys[position].AsKey for position in range(min(len(entries), _MOST_OPTIONS))]
        if keys == sorted(set(keys)) and len(keys) == len(entries):
            values = {key: entries[key] for key in keys}
            return {key: value.Value for key, value in values.items() if value.IsNumeric or value.IsBool}
    except (ValueError, TypeError, LookupError, struct.error):
        pass
    raise ValueError("its options are corrupted")
