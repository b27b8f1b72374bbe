"""Decoding JPEG, PNG, GIF and BMP to the very pixels that TensorFlow gives.

simplejpeg is libjpeg-turbo, as in TensorFlow, and unlike Pillow it can select the fast DCT that
TensorFlow uses by default. Pillow unpacks PNG and GIF.
"""

import collections
import contextlib
import importlib
import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import FLOAT32, INT32, DType, integers, require
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError, StatusError, UnimplementedError

MAX_PIXELS = 80_000_000
"""Over all the frames of an image. A few bytes can claim any size."""

UINT8, UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
_STARTS = {b"\xff\xd8\xff": "JPEG", b"\x89PNG\r\n\x1a\n": "PNG", b"GIF8": "GIF", b"BM": "BMP"}
_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PNG_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_INFLATE_BYTES = 16 << 10  # Deflate expands about a thousand times at most.
# Where each pass of an interlaced PNG starts, and its steps.
_ADAM7 = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]
_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UnimplementedError(
            'decoding images needs the extra "images": pip install pillow simplejpeg'
        ) from error


def _check_size(pixels: int) -> None:
    require(pixels > 0, "the image is damaged: it has no pixels")
    require(pixels <= MAX_PIXELS, f"the image has {pixels:,} pixels; the limit is {MAX_PIXELS:,}")


@contextlib.contextmanager
def _opened(contents: Array, channels: int, *kinds: str) -> Iterator[tuple[str, bytes]]:
    """The kind of the image and its bytes. Whatever a codec raises is a fault of the image."""
    require(contents.shape == () and contents.dtype.hasobject, "it takes one string")
    require(channels in (0, 1, 3, 4), f"channels must be 0, 1, 3 or 4, not {channels}")
    data: bytes = contents.item()
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        raise UnimplementedError("the image is WebP, for which there is no kernel")
    kind = next((kind for start, kind in _STARTS.items() if data.startswith(start)), None)
    if kind not in kinds:
        found = kind or ("of no known kind" if data else "empty")
        raise InvalidArgumentError(f"the image is {found}, and this op takes {', '.join(kinds)}")
    try:
        yield kind, data
    except (StatusError, MemoryError):
        raise
    except Exception as error:
        raise InvalidArgumentError(f"the {kind} image is damaged: {error}") from error


def _jpeg_header(data: bytes) -> tuple[bytes, tuple[int, int, str]]:
    """The file without stray bytes between its first segments, which some cameras write and
    simplejpeg refuses; and its height, width and colour space."""
    parts, at = [data[:2]], 2
    while (found := _JPEG_SEGMENT.search(data, at)) and found[1] != b"\xda":
        at = found.end(1) + max(int.from_bytes(found[2]), 2)
        parts.append(data[found.start() : at])
    if not found:
        raise ValueError("it ends before its pixels")
    data = b"".join([*parts, data[found.start() :]])
    try:
        return data, _library("simplejpeg").decode_jpeg_header(data, strict=False)[:3]
    except (KeyError, ValueError) as error:
        if isinstance(error, KeyError) or "subsampling" in str(error):
            raise UnimplementedError("the JPEG's colour is subsampled in a rare way") from error
        raise


def _jpeg(
    data: bytes,
    channels: int,
    ratio: int = 1,
    fancy: bool = True,
    fast: bool = True,
    recover: bool = False,
) -> Array:
    codec = _library("simplejpeg")
    require(channels != 4, "a JPEG cannot have 4 channels")
    data, (height, width, space) = _jpeg_header(data)
    _check_size(height * width)
    has_ink = space in ("CMYK", "YCCK")
    is_gray = channels == 1 or (not channels and space == "Gray")
    options: dict[str, Any] = {"fastdct": fast, "fastupsample": not fancy}
    options |= {"colorspace": "CMYK" if has_ink else "GRAY" if is_gray else "RGB"}
    if ratio > 1:
        options |= {"min_height": -(-height // ratio), "min_width": -(-width // ratio)}
        options |= {"min_factor": ratio}
    try:
        pixels: Array = codec.decode_jpeg(data, **options)
    except ValueError as error:
        # TensorFlow passes over what libjpeg only warns of, unless the file is cut short.
        if b"\xff\xd9" not in data[data.rfind(b"\xff\xda") :]:
            if recover:
                raise UnimplementedError("a JPEG that is cut short cannot be recovered") from error
            raise
        pixels = codec.decode_jpeg(data, **options, strict=False)
    if pixels.shape[:2] != (-(-height // ratio), -(-width // ratio)):
        raise UnimplementedError(f"so small a JPEG cannot be scaled down by {ratio}")
    if not has_ink:
        return pixels
    require(channels != 1, "a CMYK JPEG cannot be made gray")
    ink = (pixels if b"\xff\xee\0\x0eAdobe" in data else 255 - pixels).astype(np.uint16)
    return (ink[..., :3] * ink[..., 3:] // 255).astype(UINT8)


def _inflates_to(packed: bytes, due: int) -> bool:
    """Whether it holds that many bytes. They are counted a piece at a time, and not kept."""
    inflater = zlib.decompressobj()
    for start in range(0, len(packed), _INFLATE_BYTES):
        due -= len(inflater.decompress(packed[start : start + _INFLATE_BYTES], due))
        if not due or inflater.eof:
            break
    return not due


def _checked_png(data: bytes) -> tuple[bytes, float]:
    """Only the chunks that make the pixels, and the file's gamma. Pillow does not check that the
    pixels are intact or all there, and it refuses a file for a fault in a comment."""
    chunks: dict[bytes, list[bytes]] = collections.defaultdict(list)
    kept, at = [data[:8]], 8
    while b"IEND" not in chunks:
        length, name = struct.unpack_from(">I4s", data, at)
        chunk, at = data[at : at + length + 12], at + length + 12
        if at <= len(data) and zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]:
            chunks[name].append(chunk[8:-4])
            kept += [chunk] * (name[:1].isupper() or name == b"tRNS")
        elif name[:1].isupper():
            raise ValueError(f"its {name.decode('latin1')} chunk is cut or fails its checksum")
    if len(chunks[b"IHDR"]) != 1 or kept[1][4:8] != b"IHDR":  # Pillow would believe the last.
        raise ValueError("it does not have one header, at its start")
    width, height, depth, kind, interlaced = struct.unpack(">IIBB2xB", chunks[b"IHDR"][0])
    _check_size(width * height)
    if depth not in _PNG_DEPTHS.get(kind, ()):
        raise ValueError(f"there is no colour type {kind} of {depth} bits")
    bits, due = depth * _PNG_SAMPLES[kind], 0
    for left, top, across, down in _ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(left, width, across)):
            due += len(range(top, height, down)) * (1 + -(-columns * bits // 8))
    if not _inflates_to(b"".join(chunks[b"IDAT"]), due):
        raise ValueError("it has fewer rows than it claims")
    stated = int.from_bytes(b"".join(chunks[b"gAMA"][:1]))
    return b"".join(kept), (45455 if chunks[b"sRGB"] else stated or 100_000) / 100_000


def _png(data: bytes, channels: int, dtype: DType) -> Array:
    """In 8 bits for uint8, and otherwise in 16."""
    data, gamma = _checked_png(data)
    width, height, depth, kind = struct.unpack_from(">IIBB", data, 16)
    image = _library("PIL.PngImagePlugin").PngImageFile(io.BytesIO(data))
    key, is_colour, has_alpha = image.info.get("transparency"), bool(kind & 2), bool(kind & 4)
    if kind == 3:
        pixels, has_alpha, key = np.asarray(image.convert("RGBA")), key is not None, None
    elif depth == 16:
        pixels = _deep_png(data, kind)
    else:
        pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
        pixels = pixels.reshape(height, width, -1)
        key = key * 255 // ((1 << depth) - 1) if key and depth in (2, 4) else key
    channels = channels or 1 + 2 * is_colour + has_alpha
    top = np.iinfo(pixels.dtype).max
    colour = pixels[..., : 1 + 2 * is_colour]
    if has_alpha:
        alpha = pixels[..., -1:]
    elif key is not None:
        alpha = np.where((colour == key).all(-1, keepdims=True), 0, top).astype(pixels.dtype)
    else:  # TensorFlow fills it with the highest value of the file's own depth.
        alpha = np.full_like(pixels[..., :1], (1 << depth) - 1)
    if channels < 3 and is_colour:
        colour = _gray(colour, gamma)
    elif channels >= 3 and not is_colour:
        colour = colour.repeat(3, -1)
    pixels = np.concatenate([colour, alpha], -1) if channels % 2 == 0 else colour
    if dtype == UINT8:
        return (pixels >> 8).astype(UINT8) if depth == 16 else pixels
    return pixels if depth == 16 else pixels.astype(UINT16) * np.uint16(257)


def _deep_png(data: bytes, kind: int) -> Array:
    """Pillow keeps only one byte of a 16-bit colour, so it is asked for each of the two."""

    def decoded(layout: str) -> Array:
        image = _library("PIL.PngImagePlugin").PngImageFile(io.BytesIO(data))
        image.tile = [type(tile)(*tile[:3], layout) for tile in image.tile]
        return np.asarray(image)

    if kind == 0:
        return decoded("I;16B").astype(UINT16)[..., None]
    if kind == 4:
        return decoded("RGBA").view(">u2").astype(UINT16)
    high, low = (decoded(f"RGB{'A' * (kind == 6)};16{order}").astype(UINT16) for order in "BL")
    return high << np.uint16(8) | low


def _gray(colour: Array, gamma: float) -> Array:
    """By libpng's weights and rounding. It mixes in linear light if the file states its gamma."""
    top, weights = np.iinfo(colour.dtype).max, np.array([9797, 19234, 3737])
    inward, outward = (1 if abs(power - 1) <= 0.05 else power for power in (1 / gamma, gamma))
    if inward == outward == 1:
        mixed = (colour @ weights + (16384 if top > 255 else 0)) >> 15
    else:
        linear = np.rint(top * (np.arange(top + 1) / top) ** inward).astype(int)[colour]
        mixed = np.rint(top * (((linear @ weights + 16384) >> 15) / top) ** outward)
        mixed = np.where((colour == colour[..., :1]).all(-1), colour[..., 0], mixed)
    return np.asarray(mixed, colour.dtype)[..., None]


def _gif_frames(data: bytes) -> Iterator[tuple[tuple[int, ...], list[bytes]]]:
    """Each frame's left, top, width and height, and the parts of a GIF of that frame alone."""

    def after_palette(at: int, flags: int) -> int:
        return at + (6 << (flags & 7) if flags & 128 else 0)

    def after_blocks(at: int) -> int:
        while data[at]:
            at += data[at] + 1
        return at + 1

    at = start = after_palette(13, data[10])
    palette, control = data[10:start], b""
    while data[at : at + 1] not in (b";", b""):
        if data[at] == ord("!"):
            end = after_blocks(at + 2)
            control = data[at:end] if data[at + 1] == 0xF9 else control
        else:
            require(data[at] == ord(","), "the GIF image is damaged: it has an unknown block")
            end, size = (
                after_blocks(after_palette(at + 10, data[at + 9]) + 1),
                data[at + 5 : at + 9],
            )
            alone = [
                b"GIF89a",
                size,
                palette,
                control,
                b",\0\0\0\0",
                data[at + 5 : end],
                b";",
            ]
            yield struct.unpack_from("<4H", data, at + 1), alone
            control = b""
        at = end


def _gif(data: bytes, channels: int, animated: bool) -> Array:
    """TensorFlow draws each frame over the last, whatever the file says about clearing it."""
    require(channels in (0, 3), f"a GIF has 3 channels, not {channels}")
    frames = list(_gif_frames(data))
    require(frames, "the GIF image has no frame")
    width, height = (max(box[axis] for box, _ in frames) for axis in (2, 3))
    frames = frames if animated else frames[:1]
    _check_size(len(frames) * width * height)
    result = np.zeros((len(frames), height, width, 3), UINT8)
    for at, ((left, top, *_), alone) in enumerate(frames):
        image = _library("PIL.GifImagePlugin").GifImageFile(io.BytesIO(b"".join(alone)))
        pixels = np.asarray(image.convert("RGBA"))[: max(height - top, 0), : max(width - left, 0)]
        result[at] = result[max(at - 1, 0)]
        place = result[at, top : top + pixels.shape[0], left : left + pixels.shape[1]]
        np.copyto(place, pixels[..., :3], where=pixels[..., 3:] > 0)
    return result


def _bmp(data: bytes, channels: int) -> Array:
    """TensorFlow takes only plain rows, and reads a palette's indices as gray."""
    start, _, width, height, _, bits = struct.unpack_from("<IIiiHH", data, 10)
    require(channels != 1, "channels must be 0, 3 or 4 for a BMP")
    require(bits in (8, 24, 32), f"a BMP must have 8, 24 or 32 bits for a pixel, not {bits}")
    stored, row = bits // 8, -(-width * bits // 32) * 4
    fills = width > 0 and height and start + row * abs(height) == len(data)
    require(fills, "the BMP image is compressed or damaged: its rows do not fill it")
    _check_size(width * abs(height))
    rows = np.frombuffer(data, UINT8, offset=start).reshape(abs(height), row)
    pixels = rows[:: -1 if height > 0 else 1, : width * stored].reshape(abs(height), width, stored)
    result = np.full((abs(height), width, channels or stored), 255, UINT8)
    result[..., :3] = pixels[..., :3][..., ::-1]
    if result.shape[2] == stored == 4:
        result[..., 3] = pixels[..., 3]
    return result


def _as_type(pixels: Array, dtype: DType) -> Array:
    if dtype == FLOAT32:
        return pixels.astype(FLOAT32) * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype else pixels.astype(UINT16) << np.uint16(8)


def _still(kind: str, data: bytes, channels: int, dtype: DType, *jpeg: Any) -> Array:
    if kind == "GIF":
        frames = _gif(data, channels, True)
        require(len(frames) == 1, f"the GIF has {len(frames)} frames; decode it with DecodeGif")
        return _as_type(frames[0], dtype)
    if kind == "PNG":
        return _as_type(_png(data, channels, dtype), dtype)
    return _as_type(_jpeg(data, channels, *jpeg) if kind == "JPEG" else _bmp(data, channels), dtype)


_ANY_BUT_BMP = ("JPEG", "PNG", "GIF")


@kernel("DecodeJpeg", "DecodeAndCropJpeg")
def decode_jpeg(
    contents: Array,
    window: Array | None = None,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Array:
    require(ratio in (1, 2, 4, 8), f"ratio must be 1, 2, 4 or 8, not {ratio}")
    require(dct_method in ("", "INTEGER_FAST", "INTEGER_ACCURATE"), "dct_method is unknown")
    recover = try_recover_truncated and acceptable_fraction < 1
    options = ratio, fancy_upscaling, dct_method != "INTEGER_ACCURATE", recover
    with _opened(contents, channels, *_ANY_BUT_BMP[: None if window is None else 1]) as image:
        pixels = _still(*image, channels, UINT8, *options)
    if window is None:
        return pixels
    top, left, height, width = integers(window)
    part = pixels[top : top + height, left : left + width]
    inside = min(top, left, height - 1, width - 1) >= 0 and part.shape[:2] == (height, width)
    require(inside, "the crop window does not lie in the image")
    return part


@kernel("ExtractJpegShape")
def jpeg_shape(contents: Array, *, output_type: Any = INT32) -> Array:
    with _opened(contents, 0, "JPEG") as (_, data):
        height, width, space = _jpeg_header(data)[1]
    return np.array([height, width, {"Gray": 1, "CMYK": 4, "YCCK": 4}.get(space, 3)], output_type)


@kernel("DecodePng")
def decode_png(contents: Array, *, channels: int = 0, dtype: Any = UINT8) -> Array:
    require(dtype in (UINT8, UINT16), "dtype must be uint8 or uint16")
    with _opened(contents, channels, *_ANY_BUT_BMP) as image:
        return _still(*image, channels, dtype)


@kernel("DecodeGif")
def decode_gif(contents: Array) -> Array:
    with _opened(contents, 3, *_ANY_BUT_BMP) as (kind, data):
        return _gif(data, 3, True) if kind == "GIF" else _still(kind, data, 3, UINT8)[None]


@kernel("DecodeBmp")
def decode_bmp(contents: Array, *, channels: int = 0) -> Array:
    with _opened(contents, channels, "BMP") as (_, data):
        return _bmp(data, channels)


@kernel("DecodeImage")
def decode_image(
    contents: Array, *, channels: int = 0, dtype: Any = UINT8, expand_animations: bool = True
) -> Array:
    require(dtype in (UINT8, UINT16, FLOAT32), "dtype must be uint8, uint16 or float32")
    with _opened(contents, channels, *_ANY_BUT_BMP, "BMP") as (kind, data):
        if kind != "GIF":
            return _still(kind, data, channels, dtype)
        frames = _as_type(_gif(data, channels, expand_animations), dtype)
        return frames if expand_animations else np.asarray(frames[0])
