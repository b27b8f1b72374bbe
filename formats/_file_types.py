"""What a file is, going by its first and last bytes. A damaged file keeps its kind."""

import enum
import re

from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.table import MAGIC
from tfvfs.formats._coding import extend_crc, mask_crc
from tfvfs.formats._text import decode_text
from tfvfs.status import InvalidArgumentError

_HEAD = 64 << 10


class Kind(enum.Enum):
    """Each value completes "it looks like ..."."""

    GRAPH = "a GraphDef"
    META_GRAPH = "a MetaGraphDef (.meta)"
    SAVED_MODEL = "a SavedModel"
    INDEX = "a checkpoint index"
    STATE = "a checkpoint state file"
    V1_CHECKPOINT = "a V1 checkpoint, the format before TensorFlow 0.12"
    RECORDS = "a TFRecord file"
    EVENTS = "a TensorBoard event file"
    KERAS = "a Keras archive (.keras)"
    HDF5 = "an HDF5 file (Keras .h5)"
    TFLITE = "a TensorFlow Lite model"
    ONNX = "an ONNX model"
    PYTORCH = "a PyTorch checkpoint"
    SAFETENSORS = "a safetensors file"
    GGUF = "a GGUF model"
    NPY = "a NumPy .npy file"
    NPZ = "a NumPy .npz archive"
    PICKLE = "a Python pickle"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    GZIP = "a gzip file"
    PNG = "a PNG image"
    JPEG = "a JPEG image"
    PDF = "a PDF document"
    LFS_POINTER = "a Git LFS pointer"
    HTML = "an HTML or XML page"
    JSON = "JSON text"
    TEXT = "plain text"
    EMPTY = "an empty file"
    UNKNOWN = "binary data of no known kind"


GRAPH_KINDS = (Kind.GRAPH, Kind.META_GRAPH, Kind.SAVED_MODEL)

_ADVICE = {
    Kind.GRAPH: "read it with load_graph_def",
    Kind.META_GRAPH: "read it with load_graph_def",
    Kind.SAVED_MODEL: "pass the folder that holds it",
    Kind.INDEX: "read it with load_checkpoint, under a name that ends in .index",
    Kind.STATE: "pass its folder to load_checkpoint",
    Kind.V1_CHECKPOINT: "read it with load_checkpoint",
    Kind.SAFETENSORS: "read it with load_checkpoint",
    Kind.KERAS: "open it with Keras",
    Kind.HDF5: "open it with Keras or h5py",
    Kind.ZIP: "unpack it first",
    Kind.TAR: "unpack it first",
    Kind.GZIP: "unpack it first",
    Kind.LFS_POINTER: "fetch the real file with `git lfs pull`",
    Kind.HTML: "the download may have failed",
}

# Protobuf has no magic number, but each message starts in its own way. L is a length.
_L = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_NAME = rb"[!-~]++"
_NODE = rb"\x0a%b\x0a%b%b\x12%b[A-Za-z_]" % (_L, _L, _NAME, _L)
_OP_LIST = rb"\x12%b\x0a%b\x0a%b[A-Za-z_]" % (_L, _L, _L)
_BINARY = [
    (Kind.META_GRAPH, rb"\x0a%b(\x0a%b[ -~]*+)?%b" % (_L, _L, _OP_LIST)),
    (Kind.META_GRAPH, rb"(\x0a\x00)?\x12%b%b" % (_L, _NODE)),
    (Kind.GRAPH, _NODE),
    (Kind.SAVED_MODEL, rb"\x08\x01\x12%b[\x0a\x12]" % _L),
    (Kind.ONNX, rb"\x08[\x01-\x20](\x12.[ -~]{2}|\x12\x00|\x3a)"),
    (Kind.V1_CHECKPOINT, rb"\0\0%b\x0a%b\x0a%b\x0a%b%b" % (_L, _L, _L, _L, _NAME)),  # A cut one.
    (Kind.HDF5, rb"\x89HDF\r\n"),
    (Kind.KERAS, rb"PK\x03\x04.{26}(metadata|config)\.json"),
    (Kind.PYTORCH, rb"PK\x03\x04.{26}[ -~]*?data\.pkl"),
    (Kind.NPZ, rb"PK\x03\x04.{26}[ -~]*?\.npy"),
    (Kind.ZIP, rb"PK(\x03\x04|\x05\x06)"),
    (Kind.GZIP, rb"\x1f\x8b\x08"),
    (Kind.TAR, rb".{257}ustar[\0 ]"),
    (Kind.TFLITE, rb"...\0TFL3"),
    (Kind.SAFETENSORS, rb'....\0\0\0\0\s*\{\s*["}]'),
    (Kind.GGUF, rb"GGUF"),
    (Kind.NPY, rb"\x93NUMPY"),
    (Kind.PICKLE, rb"\x80([\x02\x03][(\]}c\x8a]|[\x04\x05]\x95)"),
    (Kind.PNG, rb"\x89PNG"),
    (Kind.JPEG, rb"\xff\xd8\xff[\xdb\xe0-\xef]"),
    (Kind.PDF, rb"%PDF-"),
]
# For a graph whose start is damaged: a node's "T" or "dtype" attribute, or a cut first name.
_TYPE_ATTRIBUTE = re.compile(rb"\x0a(\x01T|\x05dtype)\x12\x02\x30")
_CUT_NODE = re.compile(rb"\x0a%b\x0a%b%b(\x12.?)?\Z" % (_L, _L, _NAME), re.DOTALL)
# A V1 checkpoint is a table too. Under its empty key, perhaps after the start of a Snappy block,
# is a list of tensors, where an index has a number.
_V1_START = re.compile(rb"(%b(\xf0.|\xf4..|.))??\0\0%b\x0a%b\x0a" % (_L, _L, _L), re.DOTALL)

_GAP = r"(?:\s|#[^\n]*+)*+"
_FIRST_FIELD = re.compile(rf"{_GAP}(\w++){_GAP}[:{{<]")
_NO_FIELD_YET = re.compile(rf"{_GAP}\w{{0,40}}{_GAP}")
_TEXT_FIELDS = {
    Kind.GRAPH: "node library version versions debug_info",
    Kind.META_GRAPH: "meta_info_def graph_def",
    Kind.SAVED_MODEL: "saved_model_schema_version meta_graphs",
    Kind.STATE: "model_checkpoint_path all_model_checkpoint_paths "
    "all_model_checkpoint_timestamps last_preserved_timestamp",
}
_OTHER_TEXT = [
    (Kind.LFS_POINTER, r"version https://git-lfs"),
    (Kind.HTML, r"\s*<[!?a-zA-Z]"),
    (Kind.JSON, r'\s*(\{\s*["}]|\[)'),
]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")


def identify(file: RandomAccessFile) -> Kind:
    head = file.read(0, min(file.size, _HEAD))
    if not head:
        return Kind.EMPTY
    # The end comes first: a compressed table can start like anything.
    if file.size >= len(MAGIC) and file.read(file.size - len(MAGIC), len(MAGIC)) == MAGIC:
        return Kind.V1_CHECKPOINT if _V1_START.match(head) else Kind.INDEX
    if kind := text_message_kind(file) or _binary_kind(head):
        return kind
    text = decode_text(head)
    if not _CONTROL.search(text):
        return next((kind for kind, start in _OTHER_TEXT if re.match(start, text)), Kind.TEXT)
    return Kind.GRAPH if _TYPE_ATTRIBUTE.search(head) else Kind.UNKNOWN


def text_message_kind(file: RandomAccessFile) -> Kind | None:
    """The kind of a file in protobuf's text format, and None for any other."""
    size = _HEAD
    while _NO_FIELD_YET.fullmatch(text := decode_text(file.read(0, min(file.size, size)))):
        if size >= file.size:
            return None
        size *= 4
    match = _FIRST_FIELD.match(text)
    field = match[1] if match else None
    return next((kind for kind, fields in _TEXT_FIELDS.items() if field in fields.split()), None)


def _binary_kind(head: bytes) -> Kind | None:
    if len(head) >= 12 and mask_crc(extend_crc(0, head[:8])).to_bytes(4, "little") == head[8:12]:
        return Kind.EVENTS if b"brain.Event:" in head[:64] else Kind.RECORDS
    for kind, start in _BINARY:
        if re.match(start, head, re.DOTALL):
            return kind
    return Kind.GRAPH if _CUT_NODE.match(head) else None


def wrong_kind(uri: str, kind: Kind, wanted: str) -> InvalidArgumentError:
    advice = f"; {_ADVICE[kind]}" if kind in _ADVICE else ""
    return InvalidArgumentError(
        f"cannot read {uri} as {wanted}: it looks like {kind.value}{advice}", filename=uri
    )
