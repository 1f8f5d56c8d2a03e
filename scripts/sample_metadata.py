"""Write TFLite metadata: the TFLITE_METADATA flatbuffer in the model, and the label file in a zip archive after it."""

import io
import zipfile

import flatbuffers
import numpy as np
from mediapipe.tasks.metadata import metadata_schema_py_generated as layout
from tensorflow.lite.python import schema_py_generated as tflite
from tensorflow.lite.tools import flatbuffer_utils

from sample_data import Task

LABEL_FILE = "labels.txt"


def with_metadata(content: bytes, task: Task) -> bytes:
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    graph = model.subgraphs[0]
    subgraph = layout.SubGraphMetadataT(
        inputTensorMetadata=[describe_input(graph.tensors[graph.inputs[0]], task)],
        outputTensorMetadata=[describe_output(graph.tensors[graph.outputs[0]], task)],
    )
    metadata = layout.ModelMetadataT(name=task.name, subgraphMetadata=[subgraph], minParserVersion="1.0.0")
    builder = flatbuffers.Builder()
    builder.Finish(metadata.Pack(builder), file_identifier=b"M001")
    model.metadata.append(tflite.MetadataT(name="TFLITE_METADATA", buffer=len(model.buffers)))
    model.buffers.append(tflite.BufferT(data=np.frombuffer(builder.Output(), np.uint8)))

    file = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model))
    if task.labels:
        with zipfile.ZipFile(file, "a") as archive:
            # A bare ZipInfo has a fixed date, so the same weights give the same file.
            archive.writestr(zipfile.ZipInfo(LABEL_FILE), "".join(f"{label}\n" for label in task.labels))
    return file.getvalue()


def describe_input(tensor: tflite.TensorT, task: Task) -> layout.TensorMetadataT:
    normalization = layout.ProcessUnitT(
        optionsType=layout.ProcessUnitOptions.NormalizationOptions,
        options=layout.NormalizationOptionsT(mean=[task.mean], std=[task.std]),
    )
    colour_space = layout.ColorSpaceType.GRAYSCALE if tensor.shape[-1] == 1 else layout.ColorSpaceType.RGB
    return layout.TensorMetadataT(name="image", content=image_content(colour_space), processUnits=[normalization])


def describe_output(tensor: tflite.TensorT, task: Task) -> layout.TensorMetadataT:
    if not task.labels:
        content = image_content(layout.ColorSpaceType.RGB)
        return layout.TensorMetadataT(name=task.output_name, content=content, stats=layout.StatsT(min=[0.0], max=[1.0]))
    if len(tensor.shape) == 4:
        # A mask is one grey image per label, over the axes of height and width.
        content = image_content(layout.ColorSpaceType.GRAYSCALE)
        content.range = layout.ValueRangeT(min=1, max=2)
    else:
        content = layout.ContentT(
            contentPropertiesType=layout.ContentProperties.FeatureProperties,
            contentProperties=layout.FeaturePropertiesT(),
        )
    labels = layout.AssociatedFileT(name=LABEL_FILE, type=layout.AssociatedFileType.TENSOR_AXIS_LABELS)
    return layout.TensorMetadataT(name=task.output_name, content=content, associatedFiles=[labels])


def image_content(colour_space: int) -> layout.ContentT:
    return layout.ContentT(
        contentPropertiesType=layout.ContentProperties.ImageProperties,
        contentProperties=layout.ImagePropertiesT(colorSpace=colour_space),
    )
