"""Small models that use the file format's less common parts. Tests and the fuzzer share them."""

import struct

import flatbuffers
import numpy as np
from builder import VALID, Builder, binary_graph
from flatbuffers import flexbuffers

from cldelegate.graph import STRING, Graph, Tensor, opaque_type
from cldelegate.schema.tflite import IDENTIFIER, bindings
from cldelegate.writer import write_model

RESOURCE = opaque_type("RESOURCE")


def edited(content, edit):
    """The file after `edit` has changed its tables."""
    model = bindings.ModelT.InitFromPackedBuf(bytearray(content), 0)
    edit(model)
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())


def convolution(dtype="float32"):
    """Tensors: 0 input, 1 weights, 2 bias, 3 convolved, 4 output."""
    builder, is_float = Builder(), dtype == "float32"
    image = builder.input((1, 6, 6, 3), dtype, None if is_float else (0.1, 3), signature=(-1, -1, -1, 3))
    weights = builder.random((4, 3, 3, 3), dtype, None if is_float else ([0.002] * 4, 0, 0))
    bias = builder.random((4,), "float32" if is_float else "int32", None if is_float else ([0.0002] * 4, 0, 0))
    convolved = builder.op("CONV_2D", [image, weights, bias], padding=VALID)
    return builder.model(builder.op("ADD", [convolved, convolved]), signature="main")


def flatten_by_shape():
    builder = Builder()
    image = builder.input((1, 2, 3), signature=(-1, -1, 3))
    shape = builder.op("SHAPE", [image], dtype="int32", out_type=bindings.TensorType.INT32)
    batch = builder.op("STRIDED_SLICE", [shape, [0], [1], [1]])
    flat = builder.op("RESHAPE", [image, builder.op("CONCATENATION", [batch, [-1]])], (1, 6))
    return builder.model([builder.op("TANH", [flat]), batch])


def packed_weights(bits=4, dtype="float32"):
    builder, is_float = Builder(), dtype == "float32"
    rows = builder.input((2, 8), dtype, None if is_float else (0.1, 3))
    weights = builder.random((4 * bits,), "uint8", ([0.01, 0.02, 0.03, 0.04], 0, 0))
    weights.shape, weights.dtype = (4, 8), opaque_type(f"INT{bits}")
    return builder.model(builder.op("FULLY_CONNECTED", [rows, weights, None], (2, 4)))


BLOCK_SCALES = np.float16([[0.5], [0.25], [2], [1]])


def blockwise_weights(dense=False):
    builder = Builder()
    weights = builder.random((64,), "uint8")
    weights.shape, weights.dtype = (4, 32), opaque_type("INT4")
    if dense:
        result = builder.op("FULLY_CONNECTED", [builder.input((1, 32)), weights], (1, 4))
    else:
        result = builder.op("EMBEDDING_LOOKUP", [builder.input((1,), "int32"), weights], (1, 32), "float32")
    return with_block_scales(builder.model(result), BLOCK_SCALES.reshape(4, 1))


def with_block_scales(content, scales):
    """Gives the first operator's weights a scale for each block of 32."""

    def add_scales(model):
        tensors, index = model.subgraphs[0].tensors, model.subgraphs[0].operators[0].inputs[1]
        details = bindings.BlockwiseQuantizationT(scales=len(tensors), zeroPoints=-1, blockSize=32)
        kind = bindings.QuantizationDetails.BlockwiseQuantization
        tensors[index].quantization = bindings.QuantizationParametersT(detailsType=kind, details=details)
        tensors.append(bindings.TensorT(list(scales.shape), bindings.TensorType.FLOAT16, len(model.buffers)))
        model.buffers.append(bindings.BufferT(scales.astype(np.float16).view(np.uint8).ravel()))

    return edited(content, add_scales)


SPARSE_WEIGHTS = np.float32([[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]])


def sparse_weights():
    """SPARSE_WEIGHTS in compressed rows of 1x2 blocks. Tensor 1 holds them."""
    builder = Builder()
    rows = builder.input((3, 4))
    dense = builder.op("DENSIFY", [builder.constant(SPARSE_WEIGHTS)], (3, 4))

    def compress(model):
        tensor, vector = model.subgraphs[0].tensors[1], bindings.SparseIndexVector.Int32Vector
        segments, indices = bindings.Int32VectorT([0, 1, 1, 3]), bindings.Int32VectorT([1, 0, 1])
        columns = bindings.DimensionMetadataT(bindings.DimensionType.SPARSE_CSR, 0, vector, segments, vector, indices)
        levels = [bindings.DimensionMetadataT(denseSize=3), columns, bindings.DimensionMetadataT(denseSize=2)]
        tensor.sparsity = bindings.SparsityParametersT([0, 1, 2], [1], levels)
        model.buffers[tensor.buffer].data = np.arange(1, 7, dtype=np.float32).view(np.uint8)

    return edited(builder.model(builder.op("MUL", [rows, dense])), compress)


def handle(builder, name="total"):
    return builder.op("VAR_HANDLE", [], (), RESOURCE, shared_name=name)


def accumulator(initialized=True):
    """Signature "add" adds its input to a variable and gives the old value; "read" gives twice the variable."""
    setup, add, read = Builder(), Builder(), Builder()
    setup.op("ASSIGN_VARIABLE", [handle(setup), [1.0, 2.0]], outputs=0)
    initializer = setup.graph([])
    for builder in (add, read) if initialized else ():
        builder.op("CALL_ONCE", [], outputs=0, init_subgraph_index=initializer)
    total, step = handle(add), add.input((2,), name="step")
    old = add.op("READ_VARIABLE", [total], (2,), "float32") if initialized else add.op("NEG", [step])
    add.op("ASSIGN_VARIABLE", [total, add.op("ADD", [old, step])], outputs=0)
    twice = read.op("MUL", [read.op("READ_VARIABLE", [handle(read)], (2,), "float32"), read.input((), name="factor")])
    old.name, twice.name = "old", "product"
    main = add.graph(old)
    return write_model(main, {"add": main, "read": read.graph(twice)})


def loop(grows=False, turns_from_input=False, step=1):
    """RELU, a WHILE of three turns that squares or doubles in length, then NEG."""
    condition, body, builder = Builder(), Builder(), Builder()
    (turn, _, turns), (body_turn, values, body_turns) = (
        [part.input((), "int32"), part.input((2,), signature=(-1,)), part.input((), "int32")]
        for part in (condition, body)
    )
    values = body.op("CONCATENATION" if grows else "MUL", [values, values])
    start = builder.op("RELU", [builder.input((2,))])
    inputs = [builder.constant(0), start, builder.input((), "int32") if turns_from_input else builder.constant(3)]
    results = builder.op(
        "WHILE",
        inputs,
        outputs=[Tensor(tensor.shape, tensor.dtype, name=f"result_{i}") for i, tensor in enumerate(inputs)],
        cond_subgraph_index=condition.graph(condition.op("LESS", [turn, turns], dtype=bool)),
        body_subgraph_index=body.graph([body.op("ADD", [body_turn, step]), values, body_turns]),
    )
    return builder.model(builder.op("NEG", [results[1]]))


def unary_graph(operator) -> Graph:
    builder = Builder()
    return builder.graph(builder.op(operator, [builder.input((2, 3))]))


def branch(condition=None):
    builder = Builder()
    inputs = [builder.input((1,), bool) if condition is None else [condition], builder.input((2, 3))]
    branches = {"then_subgraph_index": unary_graph("ABS"), "else_subgraph_index": unary_graph("NEG")}
    return builder.model(builder.op("TANH", [builder.op("IF", inputs, (2, 3), "float32", **branches)]))


def composite():
    builder = Builder()
    inner = unary_graph("TANH")
    result = builder.op("STABLEHLO_COMPOSITE", [builder.input((2, 3))], (2, 3), decomposition_subgraph_index=inner)
    builder.nodes[0].options |= {"name": "example.squash", "composite_attributes": tuple(flexbuffers.Dumps({}))}
    return builder.model(builder.op("NEG", [result]))


def positives():
    """The doubled positive inputs, whose number only a run tells."""
    builder = Builder()
    values = builder.op("TANH", [builder.input((6,))])
    places = builder.op("WHERE", [builder.op("GREATER", [values, 0.0], dtype=bool)], (1, 1), "int64")
    return builder.model(builder.op("MUL", [builder.op("GATHER_ND", [values, places], (1,)), 2.0]))


def strings(*words):
    offsets = 4 * (len(words) + 2) + np.cumsum([0, *map(len, words)])
    stored = struct.pack(f"<{len(words) + 2}i", len(words), *offsets) + b"".join(words)
    return Tensor((len(words),), STRING, data=np.frombuffer(stored, np.uint8))


def vocabulary():
    """Looks two words up in a hash table, and gives the negated numbers and the words that they index."""
    setup, builder = Builder(), Builder()
    types = {"key_dtype": bindings.TensorType.STRING, "value_dtype": bindings.TensorType.INT64}
    table = setup.op("HASHTABLE", [], (1,), RESOURCE, **types)
    setup.op("HASHTABLE_IMPORT", [table, strings(b"cat", b"dog"), np.int64([1, 2])], outputs=0)
    builder.op("CALL_ONCE", [], outputs=0, init_subgraph_index=setup.graph([]))
    table = builder.op("HASHTABLE", [], (1,), RESOURCE, **types)
    numbers = builder.op("HASHTABLE_FIND", [table, builder.input((2,), STRING), np.int64(0)], (2,), "int64")
    negated = builder.op("NEG", [builder.op("CAST", [numbers], dtype="float32")])
    return builder.model([negated, builder.op("GATHER", [strings(b"?", b"Katze", b"Hund"), numbers], (2,), STRING)])


def recurrent():
    builder = Builder()
    state = Tensor((1, 4), np.dtype("float32"), name="state", is_state=True)
    inputs = [builder.op("ABS", [builder.input((1, 3))]), *map(builder.random, [(4, 3), (4, 4), (4,)]), state]
    return builder.model(builder.op("NEG", [builder.op("RNN", inputs, fused_activation_function=4)]))


def detector(dtype="float32", count=200, spread=1.0, **options):
    builder, is_float = Builder(), dtype == "float32"
    boxes = builder.input((1, count, 4), dtype, None if is_float else (0.02, 128))
    scores = builder.input((1, count, 6), dtype, None if is_float else (1 / 256, 0))
    anchors = np.hstack([spread * builder.generator.random((count, 2)), np.full((count, 2), 0.3)]).astype("float32")
    anchors = builder.constant(anchors) if is_float else builder.constant(anchors * 255, dtype, (1 / 255, 0))
    scales = {"x_scale": 10.0, "y_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    limits = {"max_detections": 4, "max_classes_per_detection": 1, "nms_score_threshold": 0.1, "nms_iou_threshold": 0.3}
    stored = bytes(flexbuffers.Dumps({"num_classes": 5} | scales | limits | options))
    inputs = [boxes, scores, anchors]
    return builder.model(
        builder.op("TFLite_Detection_PostProcess", inputs, None, "float32", None, outputs=4, custom_options=stored)
    )


def mediapipe(padding=1):
    """Pools, unpools and upsamples. Padding 1 is SAME and 2 is VALID."""
    builder = Builder()
    pooling, unpooling = (struct.pack("<10i", mode, 2, 2, 2, 2, 0, 0, 0, 0, 0) for mode in (1, 2))
    image = builder.input((1, 4, 6, 2))
    pooled, places = builder.op("MaxPoolingWithArgmax2D", [image], (1, 2, 3, 2), outputs=2, custom_options=pooling)
    spread = builder.op("MaxUnpooling2D", [builder.op("NEG", [pooled]), places], image.shape, custom_options=unpooling)
    inputs = [spread, builder.random((3, 2, 2, 2)), builder.random((3,))]
    stored = struct.pack("<3i", padding, 2, 2)
    return builder.model(builder.op("Convolution2DTransposeBias", inputs, (1, 8, 12, 3), custom_options=stored))


def assorted(dtype="float32"):
    """One of each common operator that takes shapes, axes or indices."""
    builder = Builder()
    image = builder.input((2, 4, 6, 4), dtype, None if dtype == "float32" else (0.1, 0))
    window = {"filter_width": 2, "filter_height": 3}
    steps = [
        ("AVERAGE_POOL_2D", [], window),
        ("MAX_POOL_2D", [], window),
        ("MIRROR_PAD", [[[0, 0], [1, 1], [2, 0], [0, 0]]], {}),
        ("PAD", [[[0, 0], [1, 1], [2, 0], [0, 0]]], {}),
        ("TRANSPOSE", [[0, 2, 1, 3]], {}),
        ("SLICE", [[0, 1, 1, 0], [1, 2, -1, 4]], {}),
        ("STRIDED_SLICE", [[0, 3, 1, 0], [2, 0, 6, 4], [1, -1, 2, 1]], {}),
        ("GATHER", [[3, 0]], {"axis": 1}),
        ("GATHER_ND", [[[1, 2]]], {}),
        ("TILE", [[1, 2, 1, 1]], {}),
        ("MEAN", [[1, 2]], {}),
        ("REDUCE_MAX", [[3]], {}),
        ("RESIZE_BILINEAR", [[5, 7]], {}),
        ("RESIZE_NEAREST_NEIGHBOR", [[5, 7]], {}),
        ("SPACE_TO_BATCH_ND", [[2, 2], [[0, 0], [1, 1]]], {}),
        ("REVERSE_V2", [[1]], {}),
        ("EXPAND_DIMS", [1], {}),
        ("LEAKY_RELU", [], {"alpha": 0.2}),
        ("PRELU", [builder.random((4,), "int8" if dtype == "int16" else dtype, image.quantization)], {}),
        ("SUB", [builder.random((6, 1), dtype, image.quantization)], {}),
        ("CONCATENATION", [image], {"axis": 2}),
        ("PACK", [image], {"values_count": 2}),
        ("BATCH_MATMUL", [image], {"adj_y": True}),
    ]
    if dtype != "int16":
        steps += [("SPACE_TO_DEPTH", [], {"block_size": 2}), ("DEPTH_TO_SPACE", [], {"block_size": 2})]
    if dtype == "float32":
        steps += [("CUMSUM", [1], {}), ("L2_NORMALIZATION", [], {}), ("SOFTMAX", [], {"beta": 1.0})]
        steps += [("BROADCAST_TO", [[2, 2, 4, 6, 4]], {}), ("LOCAL_RESPONSE_NORMALIZATION", [], {"bias": 1.0})]
    outputs = [builder.op(name, [image, *rest], **options) for name, rest, options in steps]
    outputs += builder.op("SPLIT", [3, image], outputs=2, num_splits=2)
    outputs += builder.op("SPLIT_V", [image, [1, -1], 2], outputs=2, num_splits=2)
    outputs += builder.op("UNPACK", [image], outputs=2, num=2)
    outputs.append(
        builder.op("ARG_MAX", [image, 3], dtype="int32", output_type=bindings.TensorType.INT32)
        if dtype != "int16"
        else image
    )
    return builder.model(outputs)


def window():
    builder = Builder()
    image = builder.op("TRANSPOSE", [builder.input((1, 5, 6, 4)), [0, 3, 1, 2]])
    pooled = builder.window(image, "MAXIMUM", -np.inf, (1, 1, 3, 2), padding=(0, 0, 0, 0, 1, 1, 0, 1))
    return builder.model(builder.op("TRANSPOSE", [builder.op("RESHAPE", [pooled, [1, 4, -1]]), [0, 2, 1]]))


def indexing():
    """StableHLO's gather and scatter of rows."""
    builder = Builder()
    table, rows = builder.input((5, 4)), builder.constant([[4], [0], [4]])
    axes = {"offset_dims": (1,), "collapsed_slice_dims": (0,), "start_index_map": (0,), "index_vector_dim": 1}
    picked = builder.op("STABLEHLO_GATHER", [table, rows], (3, 4), slice_sizes=(1, 4), **axes)
    axes = {"update_window_dims": (1,), "inserted_window_dims": (0,), "scatter_dims_to_operand_dims": (0,)}
    axes |= {"index_vector_dim": 1, "update_computation_subgraph_index": binary_graph("STABLEHLO_ADD")}
    return builder.model(builder.op("STABLEHLO_SCATTER", [table, rows, picked], (5, 4), **axes))


def everything():
    """Each sample by name."""
    plain = [convolution, flatten_by_shape, packed_weights, sparse_weights, accumulator, loop, branch, composite]
    plain += [positives, vocabulary, recurrent, detector, mediapipe, assorted, blockwise_weights, window, indexing]
    return {make.__name__: make() for make in plain} | {
        "convolution_int8": convolution("int8"),
        "packed_weights_int8": packed_weights(dtype="int8"),
        "growing_loop": loop(grows=True),
        "detector_uint8": detector("uint8"),
        "assorted_int8": assorted("int8"),
        "assorted_int16": assorted("int16"),
    }
