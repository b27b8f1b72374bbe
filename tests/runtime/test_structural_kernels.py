"""Strings, hashes, parsing, and sparse, ragged and list ops: the same graph, run by both."""

import numpy as np
import pytest

import tfvfs
from tfvfs import runtime
from tfvfs.formats import serialize_example, serialize_sequence_example

TEXT = [b"Hello,  World", b"", b" a,b,,c ", "ÉCOLE naïve".encode(), b"x" * 70 + b"\xff\0"]
X = np.arange(12, dtype=np.float32).reshape(4, 3)
EXAMPLES = [
    serialize_example({"f": [1.0, 2.0], "i": [1, 2, 3, 4], "s": [b"a\0"]}),
    serialize_example({"i": np.zeros(0, np.int64), "s": [b"b", b"c"]}),
    serialize_example({"f": [3.0, 4.0], "i": [5, 6]}),
]
SEQUENCES = [
    serialize_sequence_example({"f": [1.0]}, {"a": [[1, 2], [3, 4]], "b": [[b"x"], [b"y", b"z"]]}),
    serialize_sequence_example({}, {"a": [[5, 6]]}),
]


def strings(tf):
    s, grid = tf.strings, [[b"a", b"b", b"c"], [b"d", b"e", b"f"]]
    yield s.join([TEXT, "!", TEXT], "-"), s.strip(TEXT), s.lower(TEXT), s.upper(TEXT[:4], "utf-8")
    yield s.length(TEXT), s.length(TEXT[:4], "UTF8_CHAR"), s.substr(TEXT[2:], -3, 2)
    yield s.substr(TEXT[3], [0, 1], [2, -1], unit="UTF8_CHAR")
    for axis in (0, -1, [0, 1], [1, 0], None):
        yield s.reduce_join(grid, axis, separator="+"), s.reduce_join(grid, axis, keepdims=True)
    for separator in ("", ",", ", "):
        for count in (-1, 1):
            yield tf.raw_ops.StringSplitV2(input=TEXT, sep=separator, maxsplit=count)
        for skip in (True, False):
            yield tf.raw_ops.StringSplit(input=TEXT, delimiter=separator, skip_empty=skip)
    for pattern, rewrite in [
        (r"[[:punct:]]", ""),
        (r"(\pL)(l*)", r"\2\\\1"),
        ("l*", "-"),
        (r"^\w", ""),
    ]:
        for everywhere in (True, False):
            yield s.regex_replace(TEXT[:4], pattern, rewrite, everywhere)
        yield s.regex_replace(TEXT[:4], tf.constant(pattern), rewrite)
    yield s.regex_full_match(TEXT, ".*a.*"), s.regex_full_match(TEXT, tf.constant(r"\w*"))
    yield s.to_number(["1.5", " -2e3", "inf"]), s.to_number(["12", "-7"], tf.int64)
    yield s.as_string([1, -20], width=4, fill="0"), s.as_string([True, False]), s.as_string(X / 7)
    yield s.as_string(X, 2, scientific=True), s.as_string(X / 7, shortest=True)
    yield (
        s.format("{} and {} {}", [tf.constant(X), tf.range(10), tf.constant(grid)]),
        s.format("{}", tf.constant(X[0] / 7)),
    )
    yield tf.io.encode_base64(TEXT), tf.io.decode_base64(tf.io.encode_base64(TEXT, pad=True))
    yield s.unicode_split(TEXT, "UTF-8"), s.unicode_decode(TEXT, "UTF-8", "ignore")
    yield s.unicode_decode([b"a\xe2\x82b\n\xc0\xaf"], "UTF-8", "replace", 63, True)
    tokens = s.split(TEXT)
    yield s.reduce_join(tokens, 1, separator="+"), s.unsorted_segment_join(grid, [2, 2], 3, "-")
    yield s.ngrams(tokens, [1, 2]), s.ngrams(tokens, 3, preserve_short_sequences=True)
    yield s.ngrams(tokens, 3, pad_values=("<", ">")), s.ngrams(tokens, 3, "_", "#", 1)


def hashes(tf):
    s, texts = tf.strings, TEXT + [b"k" * size for size in range(1, 140, 3)]
    yield s.to_hash_bucket(texts, 1 << 40), s.to_hash_bucket_fast(texts, 1 << 40)
    yield s.to_hash_bucket_strong(texts, 1000003, [133, 137])
    columns = [s.split(TEXT).to_sparse(), tf.constant([[1, -2]] * 5, tf.int64)]
    yield (
        tf.sparse.cross(columns),
        tf.sparse.cross_hashed(columns),
        tf.sparse.cross_hashed(columns, 97, 5),
    )


def parsing(tf):
    io = tf.io
    features = {
        "f": io.FixedLenFeature([2], tf.float32, [7.0, 8.0]),
        "i": io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True, default_value=-1),
        "s": io.VarLenFeature(tf.string),
    }
    ragged = {"i": io.RaggedFeature(tf.int64), "s": io.RaggedFeature(tf.string)}
    for spec in (features, ragged):
        yield io.parse_example(EXAMPLES, spec), io.parse_single_example(EXAMPLES[1], spec)
    yield io.parse_example(tf.constant([], tf.string), features)
    lines = ['1,"a,""b""",2.5', ",NA,", '-3,"",1e3']
    yield io.decode_csv(lines, [7, "x", 0.5], na_value="NA")
    yield io.decode_csv('1;"a;2', ["", 0.0], ";", False, select_cols=[1, 2])
    context = {"f": io.FixedLenFeature([], tf.float32, 0.5)}
    lists = {"a": io.FixedLenSequenceFeature([2], tf.int64), "b": io.VarLenFeature(tf.string)}
    for spec in (lists, {"b": io.RaggedFeature(tf.string)}):
        yield io.parse_sequence_example(SEQUENCES, context, spec)
        yield io.parse_single_sequence_example(SEQUENCES[0], context, spec)


def sparse(tf):
    s, a = tf.sparse, tf.SparseTensor([[0, 1], [0, 3], [2, 0]], [1.0, 2.0, 3.0], [4, 4])
    yield s.to_dense(a, 9.0), s.reshape(a, [2, -1, 2]), s.fill_empty_rows(a, 5.0), s.transpose(a)
    yield (
        s.slice(a, [0, 1], [3, 9]),
        s.concat(1, [a, a]),
        s.concat(0, [a, a]),
        s.add(a, tf.ones([4, 4])),
    )
    yield s.sparse_dense_matmul(a, X), s.sparse_dense_matmul(a, X.T, True, True)
    for reduce in (s.segment_sum, s.segment_mean, s.segment_sqrt_n):
        yield reduce(X, [3, 0, 1], [0, 0, 2]), reduce(X, [3, 0, 1], [0, 0, 2], num_segments=5)
    yield tf.nn.safe_embedding_lookup_sparse(X, tf.cast(a, tf.int64))


def ragged(tf):
    r = tf.ragged.constant([[[1, 2], []], [], [[3], [4, 5, 6]]])
    by_ids = tf.RaggedTensor.from_value_rowids(X, [0, 0, 2, 2], nrows=4)
    yield r.to_tensor(-1), r.to_tensor(shape=[2, None, 5]), r.to_sparse(), by_ids.to_tensor()
    yield by_ids.to_sparse(), tf.gather(r, [2, 0, 2]), tf.gather(r, [[2, 1], [0, 0]])
    rows, count = r.values, tf.math.bincount
    for ids in (rows, rows.to_sparse()):
        yield count(ids, axis=-1, maxlength=5), count(ids, axis=-1, binary_output=True)
        yield count(ids, tf.cast(ids, tf.float32), axis=-1), count(ids)
    yield tf.ragged.range([0, 5, 8], [3, 5, 1], [1, 1, -3])


def lists(tf):
    ops, floats = tf.raw_ops, {"element_dtype": tf.float32}
    made = ops.TensorListScatterV2(tensor=X[:2], indices=[3, 1], element_shape=[3], num_elements=5)
    pushed = ops.TensorListPushBack(input_handle=made, tensor=X[3])
    rest, last = ops.TensorListPopBack(input_handle=pushed, element_shape=-1, **floats)
    yield last, ops.TensorListLength(input_handle=rest)
    yield ops.TensorListStack(input_handle=pushed, element_shape=-1, **floats)
    yield ops.TensorListGather(input_handle=made, indices=[3, 0], element_shape=[-1], **floats)
    parts = ops.TensorListSplit(tensor=X, element_shape=[-1, 3], lengths=[1, 3])
    yield ops.TensorListConcatV2(input_handle=parts, element_shape=-1, leading_dims=[], **floats)
    yield ops.TensorListElementShape(input_handle=parts, shape_type=tf.int32)


@pytest.mark.parametrize("family", [strings, hashes, parsing, sparse, ragged, lists])
def test_kernels_agree_with_tensorflow(tf, family):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as theirs:
        tensors = tf.nest.flatten(list(family(tf)), expand_composites=True)
        expected = theirs.run(tensors)
    results = runtime.Session(graph.as_graph_def()).run([tensor.name for tensor in tensors])
    for tensor, got, wanted in zip(tensors, results, expected, strict=True):
        assert got.dtype == tensor.dtype.as_numpy_dtype, tensor.name
        assert got.shape == np.shape(wanted), tensor.name
        if tensor.dtype.is_floating:
            np.testing.assert_allclose(got, wanted, rtol=1e-6, err_msg=tensor.name)
        else:
            assert got.tolist() == np.array(wanted, got.dtype).tolist(), tensor.name


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (
            lambda tf: tf.io.parse_example(EXAMPLES, {"f": tf.io.FixedLenFeature([2], tf.float32)}),
            "lacks",
        ),
        (
            lambda tf: tf.io.parse_example(EXAMPLES, {"i": tf.io.FixedLenFeature([4], tf.int64)}),
            "needs 4",
        ),
        (
            lambda tf: tf.io.parse_example(EXAMPLES, {"f": tf.io.VarLenFeature(tf.int64)}),
            "float_list",
        ),
        (
            lambda tf: tf.io.parse_example([b"abc"], {"f": tf.io.VarLenFeature(tf.int64)}),
            "Example",
        ),
        (lambda tf: tf.sparse.to_dense(tf.SparseTensor([[-1]], [1], [2])), "outside"),
        (lambda tf: tf.io.decode_csv('a"b', [""]), "quote"),
        (lambda tf: tf.strings.to_number("1x"), "not a number"),
        (lambda tf: tf.Assert(False, ["too big:", 7]), r"\[too big:\] \[7\]"),
    ],
)
def test_what_tensorflow_refuses_is_refused_with_its_cause(tf, build, cause):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as theirs:
        result = tf.nest.flatten(build(tf), expand_composites=True)[0]
        with pytest.raises(tf.errors.InvalidArgumentError):
            theirs.run(result)
    with pytest.raises(tfvfs.InvalidArgumentError, match=cause):
        runtime.Session(graph.as_graph_def()).run(result.name)
