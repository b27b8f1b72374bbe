"""Seeded inputs and attributes for every numeric kernel."""

import io
import itertools
import wave
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tfvfs.runtime import Context

rng = np.random.default_rng(8)
CASES = {}
F32, F64, I32, I64, C64 = np.float32, np.float64, np.int32, np.int64, np.complex64


@dataclass
class Case:
    """A tuple among the inputs is a list of tensors. Python's lists and numbers are 32-bit."""

    op: str
    inputs: list
    attrs: dict
    gradient: bool

    @property
    def flat(self):
        return [x for item in self.inputs for x in (item if isinstance(item, tuple) else [item])]

    def __str__(self):
        return f"{self.op}({[f'{x.dtype}{list(x.shape)}' for x in self.flat]}, {self.attrs})"


def tensor(value):
    if isinstance(value, tuple):
        return tuple(map(tensor, value))
    if hasattr(value, "dtype"):
        return np.asarray(value)
    array = np.array(value)
    if array.dtype.kind == "S":
        return np.array(value, object)
    return array.astype({"f": F32, "i": I32, "b": bool}[array.dtype.kind if array.size else "i"])


def case(ops, *inputs, gradient=True, **attrs):
    for op in ops.split():
        CASES.setdefault(op, []).append(Case(op, list(map(tensor, inputs)), attrs, gradient))


def f(*shape, dtype=F32):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def positive(*shape, dtype=F32):
    return rng.uniform(0.1, 0.9, shape).astype(dtype)


def ints(*shape, low=-9, high=10, dtype=I32):
    return rng.integers(low, high, shape).astype(dtype)


def z(*shape):
    return f(*shape) + 1j * f(*shape)


def grid(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


BOTH = (False, True)
WORDS = tensor([[b"a", b"", b"c\0"], [b"dd", b"a", b"f"]])
EDGES = tensor([0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 6.0, 30.0, -30.0, np.inf, -np.inf, np.nan])

# Element-wise
ANYWHERE = """Abs Neg Square Sign Round Floor Ceil Reciprocal Inv Exp Expm1 Sigmoid Sin Cos Tan
Sinh Cosh Tanh Atan Asinh Erf Erfc Relu Relu6 Elu Selu Softplus Softsign LeakyRelu IsNan IsInf
IsFinite ZerosLike OnesLike"""
INSIDE = "Sqrt Rsqrt Log Log1p Asin Acos Atanh"
PAIRS = """Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Maximum Minimum SquaredDifference Less
LessEqual Greater GreaterEqual Equal NotEqual"""
for dtype in (F32, F64, np.float16, ml_dtypes.bfloat16):
    full = np.dtype(dtype).itemsize > 2
    case(ANYWHERE, (3 * f(3, 7)).astype(dtype), gradient=full)
    case(INSIDE, positive(3, 7, dtype=dtype), gradient=full)
    case("Acosh", (1 + positive(5)).astype(dtype), gradient=full)
    case("Softmax LogSoftmax L2Loss", f(2, 3, 5, dtype=dtype), gradient=full)
    case(
        f"{PAIRS} DivNoNan MulNoNan Atan2 Xdivy",
        f(2, 1, 4, dtype=dtype),
        f(3, 1, dtype=dtype),
        gradient=full,
    )
    case("Pow Xlogy Xlog1py", positive(3, 4, dtype=dtype), positive(4, dtype=dtype), gradient=full)
    case("MatMul", f(3, 4, dtype=dtype), f(4, 5, dtype=dtype), gradient=full)
    case("Sum Mean Max Min Prod", f(3, 4, dtype=dtype), 1, gradient=full)
case(f"{ANYWHERE} {INSIDE}", EDGES, gradient=False)
case(ANYWHERE, 0.3)
case("Rint", EDGES)
case("Lgamma", 9 * f(20))
case("Lgamma", [0.0, -1.0, 1.0])
case("Erf Erfc Relu", np.linspace(-11, 11, 5001, dtype=F32))
case("Softmax LogSoftmax", 200 * f(2, 5))
case("LeakyRelu", f(9), alpha=1.5)
case("LeakyReluGrad", f(9), f(9), alpha=0.1)
case("ReluGrad Relu6Grad EluGrad SeluGrad SoftplusGrad SoftsignGrad", f(30), 5 * f(30))
case("SigmoidGrad TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad", positive(9), f(9))
case(
    "DivNoNan MulNoNan Xdivy Xlogy Xlog1py Maximum Minimum Pow",
    EDGES[:, None],
    EDGES,
    gradient=False,
)
case("Maximum Minimum DivNoNan", [1.0, 2.0, 0.0], [1.0, 0.0, 0.0])
case("Pow", [-2.0, 0.0, 3.0], 2.0)
case("FloorDiv Mod TruncateMod TruncateDiv", [1.0, -7.5, 6.0], [0.1, 2.0, -4.0])
for dtype in (I32, I64):
    case("Abs Neg Square Sign Round Relu Relu6 Invert", ints(9, dtype=dtype))
    divisors = np.array([[-4], [3], [1]], dtype)
    case(
        f"{PAIRS.replace('RealDiv', '')} Mod TruncateMod TruncateDiv",
        ints(9, dtype=dtype),
        divisors,
    )
    case(
        "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", ints(4, dtype=dtype), divisors * 25
    )
    case("Pow", ints(5, dtype=dtype), ints(5, low=0, dtype=dtype))
case("Add Mul Sub", ints(9, high=255, dtype=np.uint8), ints(9, high=255, dtype=np.uint8))
case("Add Equal NotEqual", WORDS, WORDS[0])
case("Equal NotEqual", f(2), f(3), incompatible_shape_error=False)
case("LogicalAnd LogicalOr Equal", f(3, 4) > 0, f(4) > 0)
case("LogicalNot", f(5) > 0)
case("Neg Square Sign Exp Log Sqrt Tanh Conj Real Imag Angle ComplexAbs", z(5), gradient=False)
case("Mul RealDiv SquaredDifference", z(5), z(5), gradient=False)
case("ComplexAbs Real", z(5).astype(complex), Tout=F64)
case("Complex", f(3, 1), f(2))
case("AddN", (f(2, 3), f(2, 3), f(2, 3)))
case("ClipByValue", f(9), -0.5, 0.5)
case("ClipByValue", f(9), -positive(9), positive(9))
for condition in (f(3, 3) > 0, [True, False, True], True):
    case("Select SelectV2", condition, f(3, 3), f(3, 3))
case("SelectV2", f(2, 3) > 0, WORDS, b"x")
for source, target in itertools.permutations(
    [F32, F64, np.float16, I32, I64, np.uint8, bool, C64], 2
):
    case("Cast", (positive(9) * ints(9, low=0)).astype(source), DstT=target)
case("Cast", 9 * f(9), DstT=I32, Truncate=True)
case("Cast", f(9), DstT=ml_dtypes.bfloat16)
for target in (I32, np.uint8, I64):
    case("Bitcast", f(3, 2), type=target)
case("CheckNumerics CheckNumericsV2", f(3), message="here")
for x in (tensor([-1.0, 0.1, 0.5, 2.0, 9.0]), ints(9), np.array([0.1, 2.0])):
    case("Bucketize", x, boundaries=[0.1, 2.0, 2.0, 5.0])
for shape, layout in itertools.product([(2, 3), (2, 3, 3), (2, 3, 4, 3)], ("NHWC", "NCHW")):
    case("BiasAdd", f(*shape), f(3), data_format=layout)
    case("BiasAddGrad", f(*shape), data_format=layout)
case("SoftmaxCrossEntropyWithLogits", 9 * f(4, 5), positive(4, 5))
case("SparseSoftmaxCrossEntropyWithLogits", 9 * f(4, 5), [0, 4, 2, 2])

# Reductions
for axes, keep in itertools.product([0, [-1], [0, 2], [], [2, 0, 1]], BOTH):
    case("Sum Mean Prod Max Min EuclideanNorm", f(2, 3, 4), axes, keep_dims=keep)
    case("Sum Mean Prod Max Min", ints(2, 3, 4), axes, keep_dims=keep)
    case("All Any", f(2, 3, 4) > 0, axes, keep_dims=keep)
case("Sum Mean Prod Max Min", f(0, 3), 0, gradient=False)
case("Max Min Prod", [[1.0, 1.0, 0.0], [0.0, 0.0, 2.0]], 1)
case("Sum Mean", positive(3000, 2), 0)
for axis in (0, -1):
    case("ArgMax ArgMin", ints(5, 9, low=0, high=3), axis)
    case("ArgMax ArgMin", f(4, 5), axis, output_type=I32)
    for attrs in grid(exclusive=BOTH, reverse=BOTH):
        case("Cumsum Cumprod CumulativeLogsumexp", f(3, 4), axis, **attrs)
        case("Cumsum", ints(3, 4), axis, **attrs)
case("ArgMax ArgMin", [[1.0, np.nan, 3.0, 0.0], [np.nan, 1.0, 3.0, 0.0]], 1)
for k in (0, 1, 3, 7):
    case("TopKV2", f(2, 3, 7), k, gradient=k > 0)
    case("TopKV2", ints(2, 7, low=0, high=3), k, index_type=I64)
    case("InTopKV2", ints(5, 7).astype(F32), [0, 6, 3, 9, 2], k)
case("LowerBound UpperBound", np.sort(ints(2, 9)), ints(2, 5), out_type=I64)
case("Unique UniqueWithCounts", ints(20))
case("Unique UniqueWithCounts", WORDS.ravel(), out_idx=I64)
for x in (f(5, 3), ints(5, 3)):
    case("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin", x, [1, 1, 1, 3, 4])
    for name in ("Sum", "Prod", "Max", "Min"):
        case(f"UnsortedSegment{name}", x, [2, -1, 0, 2, 0], 4)
        case(f"UnsortedSegment{name}", x, ints(5, 3, low=0, high=3), 4)
case("Bincount DenseBincount", ints(9, low=0), 6, f(9))
case("Bincount", ints(3, 9, low=0), 6, ints(0))
for binary in BOTH:
    case("DenseBincount", ints(3, 9, low=0), 6, f(0), binary_output=binary)

# Shapes and indexing
for x in (f(2, 3), WORDS):
    case("Shape Size Rank ZerosLike", x)
    case("Shape Size", x, out_type=I64)
    case("ShapeN", (x, x[0]))
    case("EnsureShape", x, shape=[None, 3])
    case("Fill", [2, 3], x[0, 0, ...])
    case("Reshape", x, [3, -1, 1])
    case("Transpose ConjugateTranspose", x, [1, 0])
    case("Tile", x, [2, 3])
    case("BroadcastTo", x[:, :1], [4, 2, 5])
    case("Slice", x, [1, 1], [-1, 2])
    case("Pad", x, [[1, 0], [2, 3]])
    case("PadV2", x, [[1, 0], [2, 3]], x[1, 1, ...])
    case("Gather", x, [[1, 0], [1, 1]])
    case("DynamicPartition", x, [2, 0], num_partitions=3)
    case("DynamicPartition", x, [[0, 1, 0], [1, 1, 0]], num_partitions=2)
    case("DynamicStitch ParallelDynamicStitch", ([2, 0], 1), (x, x[0]))
    case("Unpack", x[0], num=3)
    case("Pack", (x[0, 0, ...], x[0, 1, ...]))
    for mode in ("REFLECT", "SYMMETRIC"):
        case("MirrorPad", x, [[1, 0], [2, 2]], mode=mode)
    for axis in (0, 1, -1):
        case("ExpandDims", x, axis)
        case("Pack", (x, x[::-1]), axis=axis)
        case("Unpack", x, num=x.shape[axis], axis=axis)
        case("ConcatV2", (x, x[::-1]), axis)
        case("Concat", axis, (x, x[::-1]))
        case("Split", axis, x, num_split=x.shape[axis])
        case("SplitV", x, [1, -1, 0], axis, num_split=3)
        case("ReverseV2", x, [axis])
        case("Roll", x, [-4], [axis])
        case("GatherV2", x, 1, axis)
        case("GatherV2", x, [[1, 0], [1, 1]], axis)
    for indices in ([1, 2], [[1], [0], [1]], [[[0, 1]], [[1, 2]]]):
        case("GatherNd", x, indices, gradient=np.ndim(indices) > 1)
case("Reshape", f(0, 4), [-1, 2])
case("Reshape", f(0, 4), [0, -1])
case("Transpose", f(2, 3, 4), [1, 2, 0])
case("ConjugateTranspose", z(2, 3), [1, 0])
for dims in ([], [0], [-2, 0]):
    case("Squeeze", f(1, 3, 1, 2), squeeze_dims=dims)
for bounds in ([0, 7, 2], [5, -3, -3], [2, 2, 1], [0.0, 1.0, 0.1], [1.0, -0.35, -0.3]):
    case("Range", *bounds)
case("LinSpace", 1.0, -2.0, 7)
case("InvertPermutation", [2, 0, 3, 1])
for shapes in ([[2, 1, 4], [3, 1]], [[1, 3], [1, 3]], [[], [2]], [[1, 1, 3], [1, 3]]):
    case("BroadcastArgs BroadcastGradientArgs", *shapes)
case("ConcatOffset", 1, ([2, 3], [2, 5], [2, 1]), N=3)
case("ReverseSequence", f(3, 4, 2), [4, 0, 2], seq_dim=1)
case("ReverseSequence", f(4, 2, 3), [4, 1, 2], seq_dim=0, batch_dim=2)
case("DepthToSpace SpaceToDepth", f(2, 4, 6, 8), block_size=2)
case("SpaceToBatchND", f(2, 5, 4, 3), [2, 3], [[1, 0], [1, 1]])
case("BatchToSpaceND", f(12, 3, 2, 3), [2, 3], [[1, 0], [1, 1]])
case("SpaceToBatchND BatchToSpaceND", f(4, 5, 3), [2], [[0, 1]])
for _ in range(150):
    count = rng.integers(1, 4)
    masks = {f"{name}_mask": int(rng.integers(8)) for name in ("begin", "end")}
    masks |= {
        f"{name}_mask": int(rng.integers(8) & rng.integers(8))
        for name in ("new_axis", "shrink_axis")
    }
    masks["ellipsis_mask"] = int(rng.choice([0, 0, 1, 2, 4])) % (1 << int(count))
    steps = [
        1 if masks["shrink_axis_mask"] >> at & 1 else rng.choice([1, 2, -1, -2])
        for at in range(count)
    ]
    case(
        "StridedSlice",
        f(4, 5, 4, 4),
        ints(count, low=-4, high=4),
        ints(count, low=-6, high=7),
        steps,
        **masks,
    )
case("StridedSlice", WORDS, [1, 2], [2, 3], [1, 1], shrink_axis_mask=3)
case("StridedSliceGrad", [4, 5], [1, 4], [2, 0], [1, -2], f(2), shrink_axis_mask=1)
case("TensorStridedSliceUpdate", f(4, 5), [1, 4], [2, 0], [1, -2], f(3, 2), end_mask=1)
for axis, batch in ((1, 1), (2, 1), (2, 2), (3, 2), (2, -1)):
    case(
        "GatherV2",
        f(2, 3, 4, 5),
        ints(2, 3, 2, low=0, high=3),
        axis,
        batch_dims=batch,
        gradient=batch > 0,
    )
for indices, updates in (([[2], [0]], f(2, 3)), ([[[1, 2], [0, 0]]], f(1, 2))):
    case("ScatterNd", indices, updates, [4, 3])
    for name in ("Update", "Add", "Sub", "Max", "Min"):
        case(f"TensorScatter{name}", f(4, 3), indices, updates)
case("ScatterNd", [[1], [1]], f(2), [3])
for axis in (-1, 0, 1):
    case("OneHot", [[0, -1, 2], [5, 1, 1]], 4, 2.0, -1.0, axis=axis)
for x in (f(3, 4) > 0, ints(9, low=0, high=2)):
    case("Where", x)

# Matrices
for a, b in itertools.product(BOTH, BOTH):
    left, right = (4, 3) if a else (3, 4), (5, 4) if b else (4, 5)
    case("MatMul", f(*left), f(*right), transpose_a=a, transpose_b=b)
    case("BatchMatMul", f(2, *left), f(2, *right), adj_x=a, adj_y=b)
    case("BatchMatMulV2", f(2, 1, *left), f(3, *right), adj_x=a, adj_y=b)
    case("BatchMatMulV2", z(2, *left), z(*right), adj_x=a, adj_y=b, gradient=False)
    case("BatchMatMulV3", f(2, *left), f(*right), adj_x=a, adj_y=b, Tout=F32)
    square = f(2, 4, 4) + 4 * np.eye(4, dtype=F32)
    case("MatrixTriangularSolve", square, f(2, 4, 3), lower=a, adjoint=b)
    case("MatrixSolve", square, f(2, 4, 3), adjoint=b)
    case("MatrixInverse", square, adjoint=b)
case("MatMul", ints(3, 4), ints(4, 2))
case("MatMul", f(3, 0), f(0, 2))
case("Cholesky MatrixDeterminant LogMatrixDeterminant", square @ square.swapaxes(1, 2))
for equation, *shapes in (
    ("abc,cde->abde", (2, 3, 4), (4, 2, 5)),
    ("aecd,abcd->acbe", (2, 3, 4, 5), (2, 6, 4, 5)),
    ("...ij,...jk->...ki", (2, 1, 3, 4), (5, 4, 2)),
    ("ab,c->a", (2, 3), (4,)),
    ("i,i->", (3,), (3,)),
    ("ijk->ki", (2, 3, 4)),
):
    case("Einsum", tuple(f(*shape) for shape in shapes), equation=equation)
case("Einsum", (f(3, 3),), equation="ii->i", gradient=False)
for band in ((-1, 0), (0, -1), (1, 2)):
    case("MatrixBandPart", f(2, 4, 5), *band)
for k in (0, 2, -1):
    case("MatrixDiagPartV3", f(2, 4, 5), k, 0.0)
    case("MatrixSetDiagV3", f(2, 4, 5), f(2, 3 if k else 4), k)
    case("MatrixDiagV3", f(2, 3), k, -1, -1, 7.0)
    case("MatrixDiagV3", f(2, 3), k, 6, -1, 7.0, align="LEFT_RIGHT")


# Windows
def output_size(sizes, window, strides, padding, dilations=(1,) * 5, explicit_paddings=(0,) * 10):
    for axis, (size, width) in enumerate(zip(sizes, window, strict=True), 1):
        room = (
            size + sum(explicit_paddings[2 * axis : 2 * axis + 2]) - (width - 1) * dilations[axis]
        )
        yield -(-(size if padding == "SAME" else room) // strides[axis])


def convolution(op, version, x, w, channels, **attrs):
    dy = f(len(x), *output_size(x.shape[1:-1], w.shape[:-2], **attrs), channels)
    case(op, x, w, **attrs)
    case(f"{op}BackpropInput{version}", list(x.shape), w, dy, **attrs)
    case(f"{op}BackpropFilter{version}", x, list(w.shape), dy, **attrs)


PADDINGS = [{"padding": "SAME"}, {"padding": "VALID"}]
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 1, 1, 0, 0]}
for padding, (h, w) in itertools.product([*PADDINGS, EXPLICIT], [(1, 1), (2, 2), (3, 2)]):
    x, moving = f(2, 8, 7, 4), {"strides": [1, h, w, 1], **padding}
    for window in ((1, 1), (3, 2)):
        convolution("Conv2D", "", x, f(*window, 4, 5), 5, **moving)
        if h == w:
            convolution("DepthwiseConv2dNative", "", x, f(*window, 4, h), 4 * h, **moving)
    case("Conv2D", x, f(3, 2, 4, 5), dilations=[1, 2, 3, 1], gradient=False, **moving)
    case("Conv2D", x, f(3, 2, 2, 6), gradient=False, **moving)
    case("MaxPool", x, ksize=[1, 3, 2, 1], **moving)
    case("MaxPool", np.round(x), ksize=[1, 2, 3, 1], **moving)
    if padding is EXPLICIT:
        continue
    case("AvgPool", x, ksize=[1, 3, 2, 1], **moving)
    case("MaxPoolV2", x, [1, 3, 2, 1], moving["strides"], **padding)
    case("ExtractImagePatches", x, ksizes=[1, 3, 2, 1], rates=[1, 2, 1, 1], **moving)
    y = np.asarray(Context().execute("MaxPool", [x], {"ksize": [1, 3, 2, 1], **moving})[0])
    case("AvgPoolGrad", list(x.shape), y, ksize=[1, 3, 2, 1], **moving)
    case("MaxPoolGrad", x, y, f(*y.shape), ksize=[1, 3, 2, 1], **moving)
    case("MaxPoolGradGrad", x, y, f(*x.shape), ksize=[1, 3, 2, 1], **moving)
    x, moving = f(2, 5, 6, 4, 3), {"strides": [1, h, w, 1, 1], **padding}
    convolution("Conv3D", "V2", x, f(2, 3, 2, 3, 4), 4, **moving)
    case("MaxPool3D AvgPool3D", x, ksize=[1, 2, 3, 2, 1], **moving)
    y = f(2, *output_size((5, 6, 4), (2, 3, 2), **moving), 3)
    case("AvgPool3DGrad", list(x.shape), y, ksize=[1, 2, 3, 2, 1], **moving)
ONES = {"strides": [1, 1, 1, 1], "padding": "SAME"}
case("Conv2D", f(1, 90, 90, 32), f(3, 3, 32, 2) / 17, gradient=False, **ONES)
case("Conv2D", f(0, 4, 4, 2), f(3, 3, 2, 2), gradient=False, **ONES)
case(
    "Conv2D",
    f(1, 4, 4, 2, dtype=np.float16),
    f(3, 3, 2, 2, dtype=np.float16),
    gradient=False,
    **ONES,
)
case("Conv2DBackpropInput", [4, 5], f(3, 3, 2, 3), f(2, 4, 5, 3), **ONES)
volume, whole = f(2, 4, 4, 6, 3), {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1]}
peaks = volume.reshape(2, 2, 2, 2, 2, 3, 2, 3).max((2, 4, 6))
case("MaxPool3DGrad", volume, peaks, f(*peaks.shape), padding="VALID", **whole)
NORMS = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
for attrs in grid(is_training=BOTH, epsilon=(1e-3, 0.1)):
    x, stats = f(2, 3, 4, 5), (f(5), positive(5))
    case(NORMS, x, f(5), f(5), *stats, **attrs)
    case(NORMS, x, f(5), f(5), *stats, exponential_avg_factor=0.3, **attrs)
    case("FusedBatchNormV3", f(2, 3, 2, 4, 5), f(5), f(5), *stats, data_format="NDHWC", **attrs)
    stats = x.mean((0, 1, 2)), x.var((0, 1, 2))
    case("FusedBatchNormGrad FusedBatchNormGradV2", f(*x.shape), x, f(5), *stats, **attrs)
    case("FusedBatchNormGradV3", f(*x.shape), x, f(5), *stats, f(0), **attrs)
case(NORMS, x, f(5), f(5), f(0), f(0))
case("LRN", f(2, 3, 3, 14))
case("LRN", f(2, 3, 3, 8), depth_radius=2, bias=2.0, alpha=0.1, beta=0.75)

# Images and sound
for size, attrs in itertools.product(
    ([9, 14], [3, 4], [1, 7]), ({}, {"align_corners": True}, {"half_pixel_centers": True})
):
    case("ResizeBilinear ResizeBicubic ResizeNearestNeighbor", f(2, 5, 7, 3), size, **attrs)
    case("ResizeBilinear ResizeNearestNeighbor", ints(1, 6, 4, 2, dtype=np.uint8), size, **attrs)
    case("ResizeBilinearGrad ResizeBicubicGrad", f(2, *size, 3), f(2, 5, 7, 3), **attrs)
    case("ResizeNearestNeighborGrad", f(2, *size, 3), [5, 7], **attrs)
for size, method in itertools.product(([4, 3], [1, 1]), ("bilinear", "nearest")):
    boxes = 1.5 * positive(4, 4) - 0.2
    case(
        "CropAndResize",
        f(2, 6, 7, 2),
        boxes,
        [0, 1, 1, 0],
        size,
        method=method,
        extrapolation_value=3.0,
    )
for limit, overlap, fill in ((5, 0.5, False), (60, 0.2, True)):
    found = positive(40, 4), np.round(positive(40), 1), limit, overlap
    case("NonMaxSuppressionV2", *found)
    case("NonMaxSuppressionV3", *found, 0.3)
    case("NonMaxSuppressionV4", *found, 0.3, pad_to_max_output_size=fill)
    for sigma in (0.0, 0.4):
        case("NonMaxSuppressionV5", *found, 0.3, sigma, pad_to_max_output_size=fill)
for attrs in grid(num_bits=(8, 3), narrow_range=BOTH):
    for low, high in ((-1.3, 2.0), (0.2, 1.0), (-2.0, -0.5), (-1.0, 1.0)):
        case("FakeQuantWithMinMaxArgs", 2 * f(99), min=low, max=high, **attrs)
        case("FakeQuantWithMinMaxVars", 2 * f(99), low, high, **attrs)
    case("FakeQuantWithMinMaxVarsPerChannel", f(9, 3), -positive(3), positive(3), **attrs)
case("FakeQuantWithMinMaxVars", f(3), 0.0, 0.0)
for dtype, attrs in itertools.product(
    (np.uint8, np.int8, np.int16),
    grid(mode=("MIN_COMBINED", "MIN_FIRST", "SCALED"), narrow_range=BOTH),
):
    case("Dequantize", ints(9, low=-128, high=128, dtype=dtype), -2.3, 1.7, **attrs)
    if attrs["mode"] != "MIN_FIRST":
        case("Dequantize", ints(2, 3, 2, dtype=dtype), -positive(3), positive(3), axis=1, **attrs)
for suffix, lengths in (("", [6]), ("", [5]), ("2D", [4, 6]), ("3D", [2, 4, 5])):
    case(f"FFT{suffix} IFFT{suffix}", z(2, 3, 4, 6))
    case(f"RFFT{suffix}", f(2, 3, 4, 6), lengths)
    case(
        f"IRFFT{suffix}",
        np.fft.rfftn(f(2, *lengths), axes=range(-len(lengths), 0)).astype(C64),
        lengths,
    )
case("RFFT", f(8, dtype=F64), [8], Tcomplex=np.complex128)
for attrs in grid(window_size=(64, 50, 400), stride=(16, 70), magnitude_squared=BOTH):
    case("AudioSpectrogram", f(300, 2), **attrs)
case("Mfcc", positive(2, 3, 257), 16000)
limits = {"upper_frequency_limit": 7000.0, "lower_frequency_limit": 100.0}
case(
    "Mfcc",
    positive(1, 3, 129),
    22050,
    filterbank_channel_count=20,
    dct_coefficient_count=20,
    **limits,
)
sound = io.BytesIO()
with wave.open(sound, "wb") as writer:
    writer.setparams((2, 2, 8000, 0, "NONE", ""))
    writer.writeframes(rng.bytes(40))
for attrs in grid(desired_channels=(-1, 1, 3), desired_samples=(-1, 4, 15)):
    case("DecodeWav", sound.getvalue(), **attrs)
for attrs in grid(out_type=(np.uint8, np.int16, F32), little_endian=BOTH):
    case("DecodeRaw", [b"abcdefgh", b"1234567\0"], **attrs)

# Random numbers
KEY = np.array([2**63 + 5], np.uint64), np.array([2**64 - 2, 7], np.uint64)
for dtype in (F32, F64, np.float16):
    case(
        "RandomUniform RandomStandardNormal TruncatedNormal", [7, 9], dtype=dtype, seed=3, seed2=-4
    )
    for name in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
        case(f"Stateless{name}", [7, 9], [5, -6], dtype=dtype)
        case(f"Stateless{name}V2", [7, 9], *KEY, 1, dtype=dtype)
for dtype in (I32, I64):
    case("RandomUniformInt", [9], dtype(-5), dtype(1000), seed=1, seed2=2)
    case("StatelessRandomUniformIntV2", [9], *KEY, 3, dtype(-5), dtype(1000))
    case("StatelessRandomGetKeyCounter", np.array([5, -6], dtype))
    case(
        "Multinomial", f(1, 5), 20, seed=1, seed2=int(np.dtype(dtype).itemsize), output_dtype=dtype
    )
case("RandomShuffle", f(9, 2), seed=1, seed2=2)
case("StatelessRandomGetAlg")
case("StatelessRandomGetKeyCounterAlg", [5, -6])

# Older and fused ops
case("BiasAddV1", f(2, 3), f(3))
case("ListDiff", ints(20), ints(5))
case("ListDiff", WORDS.ravel(), WORDS[0], out_idx=I64)
case("SpaceToBatch BatchToSpace", f(4, 3, 4, 2), [[1, 0], [1, 1]], block_size=2)
case("Diag MatrixDiag MatrixDiagPart", f(2, 3))
case("DiagPart", f(2, 3, 2, 3))
case("MatrixSetDiag", f(2, 3, 4), f(2, 3))
for size, corners in itertools.product(([9, 14], [3, 2], [1, 7]), BOTH):
    case("ResizeArea", f(2, 5, 7, 3), size, align_corners=corners)
for attrs, boxes in itertools.product(grid(pad_per_class=BOTH, clip_boxes=BOTH), (1, 3)):
    case(
        "CombinedNonMaxSuppression",
        1.3 * positive(2, 20, boxes, 4),
        positive(2, 20, 3),
        4,
        5 * boxes,
        0.3,
        0.4,
        **attrs,
    )
for attrs in grid(use_peephole=BOTH, cell_clip=(-1.0, 0.5), forget_bias=(1.0, 0.0)):
    state = f(2, 4), f(2, 4), f(7, 16), f(4), f(4), f(4), f(16)
    case("LSTMBlockCell", f(2, 3), *state, **attrs)
    case("BlockLSTM", I64(5), f(5, 2, 3), *state, **attrs)
for attrs in grid(merge_repeated=BOTH, blank_index=(-1, 0)):
    case("CTCGreedyDecoder", f(12, 3, 3), [12, 0, 7], **attrs)
for scaled in BOTH:
    case(
        "BatchNormWithGlobalNormalization",
        f(2, 3, 3, 4),
        f(4),
        positive(4),
        f(4),
        f(4),
        variance_epsilon=0.01,
        scale_after_normalization=scaled,
    )

# Colours and warps
PICTURES = positive(2, 5, 7, 3)
FLAT_COLOURS = tensor([[[0.0, 0, 0], [1, 1, 1], [1, 0, 0], [0, 1, 1], [1, 0, 1], [0.2, 0.2, 0.9]]])
for pictures in (PICTURES, FLAT_COLOURS, 255 * PICTURES[0], f(4, 4, 3)):
    case("RGBToHSV HSVToRGB", pictures)
    for amount in (0.0, 0.3, -0.8, 1.0, 2.5):
        case("AdjustSaturation AdjustContrastv2", pictures, amount)
        case("AdjustHue", pictures, min(amount, 1.0))
case("RGBToHSV HSVToRGB", positive(3, dtype=F64))
FILTERS = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"
for attrs in grid(kernel_type=FILTERS.split(), antialias=BOTH):
    case("ScaleAndTranslate", f(2, 9, 12, 2), [4, 17], [4 / 9, 17 / 12], [0.0, 0.0], **attrs)
    case("ScaleAndTranslate", ints(1, 8, 8, 1), [5, 6], [0.5, 2.0], [1.25, -3.0], **attrs)
WARPS = tensor([[0.9, 0.4, -9.3, -0.5, 1.1, 2.2, 0, 0], [3, 0, 0.5, 0.1, -4, 1, 0.02, -0.25]])
FILLS = ["CONSTANT", "NEAREST", "REFLECT", "WRAP"]
for attrs in grid(interpolation=["NEAREST", "BILINEAR"], fill_mode=FILLS):
    case("ImageProjectiveTransformV3", PICTURES, WARPS, [9, 8], 0.25, **attrs)
    case("ImageProjectiveTransformV3", f(2, 1, 1, 1), WARPS[:1], [3, 3], 7.0, **attrs)
    bytes_ = ints(2, 6, 6, 1, low=0, high=255, dtype=np.uint8)
    case("ImageProjectiveTransformV2", bytes_, [[1, 0, -2.5, 0, 2, 0.25, 0, 0]], [7, 7], **attrs)

# The rarer ops
case("Digamma", 9 * f(30))
case("Digamma", 30 * positive(9, dtype=F64))
case("Digamma", [0.0, -0.0, -1.0, -0.5, 1.0, 1e6, np.inf])
for x in (f(2, 3), ints(2, 3), f(3, dtype=F64)):
    case("AccumulateNV2", (x, 2 * x, x * x), shape=x.shape)
    case("Cross", x, x[..., ::-1] + 1)
    case("ParallelConcat", (x[None], 2 * x[None]), shape=(2, *x.shape))
    case("Empty", list(x.shape), dtype=x.dtype, init=True)
    for n, reverse in itertools.product((0, 2), BOTH):
        case("NthElement", x, n, reverse=reverse)
case("HistogramFixedWidth", 3 * f(9, 9), [-2.0, 3.0], 7)
case("HistogramFixedWidth", [0.0, 0.1, 0.3, 1.0, -np.inf, np.inf], [0.0, 1.0], 10, dtype=I64)
case("HistogramFixedWidth", [-5, 0, 5], [-2 * 10**9, 2 * 10**9], 4)
case("HistogramFixedWidth", ints(50), [-5, 6], 4)
for attrs in grid(padding=["SAME", "VALID"], strides=[[1, 1, 1, 1], [1, 2, 3, 1]]):
    for x in (f(2, 6, 7, 3), ints(2, 6, 7, 3, low=-3, high=0).astype(F32)):
        for batch in BOTH:
            case("MaxPoolWithArgmax", x, ksize=[1, 3, 2, 1], include_batch_in_index=batch, **attrs)
    for rates in ([1, 1, 1, 1], [1, 2, 3, 1]):
        case("Dilation2D", f(2, 7, 8, 3), f(3, 2, 3), rates=rates, **attrs)
        case("Dilation2D", ints(1, 7, 8, 1), ints(2, 2, 1), rates=rates, **attrs)
case("GRUBlockCell", f(2, 3), f(2, 4), f(7, 8), f(7, 4), f(8), f(4))
for attrs in ({}, {"iou_threshold": 0.1}):
    case("NonMaxSuppression", positive(30, 4), f(30), 12, **attrs)
for x in (f(4, 4), f(2, 5, 3), f(3, 5, dtype=F64), z(4, 3)):
    for full in BOTH:
        case("Qr", x, full_matrices=full)
        case("Svd", x, full_matrices=full, compute_uv=True)
    case("Svd", x, compute_uv=False)
SINGULAR = tensor([[[2.0, 3], [1, 4]], [[1, 2], [3, 0]], [[0, 2], [3, 1]]])
for attrs in grid(lower=BOTH, adjoint=BOTH):
    case("MatrixTriangularSolve", SINGULAR, positive(3, 2, 2), **attrs)
