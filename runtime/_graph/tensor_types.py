"""What a graph says about the type and shape of a tensor, for checking what is fed in its place."""

from typing import Any

import numpy as np

from tfvfs.formats.protos import NodeDef
from tfvfs.runtime._attributes import decode
from tfvfs.runtime._values import Shape, shape_text, type_name

_LAST_VAGUE_PRODUCER = 21
"""Up to this version of the format, a placeholder's shape [] means any shape."""

# The ops whose first output has neither the type T nor one that an attribute gives.
_FIXED = {
    op: np.dtype(dtype)
    for dtype, ops in {
        "bool": "All Any ApproximateEqual Equal Greater GreaterEqual InTopK InTopKV2 IsFinite "
        "IsInf IsNan Less LessEqual LogicalAnd LogicalNot LogicalOr NotEqual",
        "int32": "Bucketize Rank Shape Size NonMaxSuppression NonMaxSuppressionV2 "
        "NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5",
        "int64": "ArgMax ArgMin Multinomial StringToHashBucket StringToHashBucketFast Where",
        "uint8": "DecodeAndCropJpeg DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng",
        "float32": "Angle AudioSpectrogram ComplexAbs CropAndResize DecodeWav Dequantize Imag Mfcc "
        "Real ResizeArea ResizeBicubic ResizeBilinear ScaleAndTranslate StringToNumber",
        "complex64": "Complex",
        "object": "AsString ReadFile ReduceJoin StringJoin",
    }.items()
    for op in ops.split()
}
_OUTPUT_TYPES = ("dtype", "DstT", "out_type", "output_type", "Tout", "Tparams", "type")
_ALL_OF_TYPE_T = frozenset({"Split", "SplitV", "Unpack", "Switch", "DynamicPartition"})


def tensor_dtype(node: NodeDef, index: int) -> np.dtype[Any] | None:
    """None where only the op's definition could tell."""
    attr, found = node.attr, None
    for key in ("Tout", "output_types", "component_types", "dtypes", "T"):
        if key in attr and index < len(attr[key].list.type):
            found = decode(attr[key])[index]
            break
    else:
        if index == 0 and not node.op.startswith(("Sparse", "Ragged", "Parse", "VarHandle")):
            key = next((key for key in _OUTPUT_TYPES if key in attr), "T")
            found = _FIXED.get(node.op) if key == "T" else None
            found = decode(attr[key]) if found is None and key in attr else found
        elif node.op in _ALL_OF_TYPE_T and "T" in attr:
            found = decode(attr["T"])
    return found if isinstance(found, np.dtype) else None


def tensor_shape(node: NodeDef, index: int, producer: int) -> Shape:
    shape: Shape = None
    if node.op.startswith("Placeholder"):
        shape = decode(node.attr["shape"]) if "shape" in node.attr else None
        if shape == () and node.op == "Placeholder" and producer <= _LAST_VAGUE_PRODUCER:
            return None
    elif "_output_shapes" in node.attr and index < len(node.attr["_output_shapes"].list.shape):
        shape = decode(node.attr["_output_shapes"])[index]
    return shape


def wanted_text(node: NodeDef, index: int, producer: int) -> str:
    dtype = tensor_dtype(node, index)
    shape = shape_text(tensor_shape(node, index, producer))
    return f"{'a tensor' if dtype is None else type_name(dtype)} {shape}"
