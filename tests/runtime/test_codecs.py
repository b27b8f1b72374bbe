"""Decoded images against TensorFlow's, pixel for pixel."""

import io
import itertools
import random
import struct
import sys
import tracemalloc
import zlib

import numpy as np
import pytest

import tfvfs
from tests.runtime.op_cases import grid
from tfvfs import runtime

Image = pytest.importorskip("PIL.Image", reason="it is in the extra `images`")
pytest.importorskip("simplejpeg", reason="it is in the extra `images`")

RNG = np.random.default_rng(0)
PHOTO = Image.fromarray(RNG.integers(0, 256, (9, 11, 4), np.uint8)).resize((45, 37))
context = runtime.Context()


def saved(kind, mode="RGB", **options):
    PHOTO.convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def png(depth, kind, *extra, size=(7, 5)):
    """Pillow writes only some of PNG's depths."""

    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    row = -(-7 * depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[kind] // 8)
    rows = b"\0" * (1 + row) + b"".join(b"\1" + RNG.bytes(row) for _ in range(4))
    chunks = [(b"IHDR", struct.pack(">IIBB3x", *size, depth, kind))]
    chunks += [(b"PLTE", RNG.bytes(3 << depth))] if kind == 3 else []
    chunks += [*extra, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(itertools.starmap(chunk, chunks))


def gif(**options):
    frames = [PHOTO.convert("RGB").quantize(16) for _ in range(3)]
    for at, frame in enumerate(frames):
        frame.paste(at + 1, (5 * at, 3, 5 * at + 9, 20))
    frames[0].save(file := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:], **options)
    return file.getvalue()


TURNED = Image.Exif()
TURNED[274] = 6
JPEGS = [saved("JPEG", subsampling=n, quality=80) for n in range(3)]
JPEGS += [saved("JPEG", "L"), saved("JPEG", "CMYK"), saved("JPEG", progressive=True, exif=TURNED)]
JPEGS += [JPEGS[0][:-2] + b"junk\xff\xd9", JPEGS[0] + b"a trailer"]
DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 4, 8), 4: (8, 16), 6: (8, 16)}
PNGS = [png(depth, kind) for kind in DEPTHS for depth in DEPTHS[kind]]
PNGS += [png(depth, 0, (b"tRNS", b"\0\0")) for depth in DEPTHS[0]]
PNGS += [png(depth, 0, (b"tRNS", b"\0\1")) for depth in (1, 2, 4)]
PNGS += [png(depth, 2, (b"tRNS", bytes(6))) for depth in (8, 16)]
PNGS += [png(8, 3, (b"tRNS", RNG.bytes(100))), png(2, 3, (b"tRNS", b"\0"))]
PNGS += [png(8, 2, (b"gAMA", struct.pack(">I", 45455))), png(8, 6, (b"sRGB", b"\0"))]
PNGS += [png(8, 2, (b"gAMA", struct.pack(">I", 95100))), png(8, 2, (b"tEXt", b"interlace\0yes"))]
PNGS += [png(8, 2, size=(7, 9)), PNGS[3][:-12], PNGS[3][:-13] + b"x" + PNGS[3][-12:]]
JPEGS += [JPEGS[0].replace(b"\xff\xc0", b"abc\xff\xc0", 1)]
GIFS = [saved("GIF"), saved("GIF", "L", interlace=True), gif(), gif(transparency=2, disposal=2)]
GIFS += [GIFS[2][:-1]]
BMPS = [saved("BMP", mode) for mode in ("RGB", "RGBA", "L", "P", "1")]
ALL = [*JPEGS, *PNGS, *GIFS, *BMPS, b"", b"not an image"]


def compare(tf, op, images, *inputs, **choices):
    decoded = 0
    for (at, data), attrs in itertools.product(enumerate(images), grid(**choices)):
        named = {"crop_window": inputs[0]} if inputs else {}
        try:
            wanted = getattr(tf.raw_ops, op)(contents=data, **named, **attrs).numpy()
        except tf.errors.InvalidArgumentError:
            with pytest.raises(tfvfs.InvalidArgumentError):
                context.execute(op, [data, *inputs], attrs)
                pytest.fail(f"image {at} with {attrs} is decoded")
            continue
        got = context.execute(op, [data, *inputs], attrs)[0].numpy()
        np.testing.assert_array_equal(got, wanted, f"image {at} with {attrs}", strict=True)
        decoded += 1
    assert decoded


def test_jpeg(tf):
    methods = ["", "INTEGER_ACCURATE"]
    choices = {"ratio": [1, 2, 4, 8], "fancy_upscaling": [True, False], "dct_method": methods}
    compare(tf, "DecodeJpeg", JPEGS, channels=[0, 1, 3, 4], **choices)
    compare(tf, "ExtractJpegShape", JPEGS)


def test_a_cropped_jpeg(tf):
    compare(tf, "DecodeAndCropJpeg", [*JPEGS, PNGS[0]], [0, 0, 37, 45], channels=[0, 3])
    # Where colour is subsampled, TensorFlow smooths it without the neighbours outside the window.
    compare(tf, "DecodeAndCropJpeg", JPEGS, [3, 17, 20, 9], fancy_upscaling=[False])
    compare(tf, "DecodeAndCropJpeg", [JPEGS[0], JPEGS[3]], [3, 17, 20, 9])


@pytest.mark.parametrize("op", ["DecodeJpeg", "DecodePng", "DecodeBmp", "DecodeGif", "DecodeImage"])
def test_each_op_takes_and_refuses_what_tensorflows_does(tf, op):
    choices = {} if op == "DecodeGif" else {"channels": [0, 1, 3, 4]}
    if op == "DecodePng":
        choices["dtype"] = [np.uint8, np.uint16]
    if op == "DecodeImage":
        choices |= {"dtype": [np.uint8, np.uint16, np.float32], "expand_animations": [True, False]}
    compare(tf, op, ALL, **choices)


@pytest.mark.parametrize("data", [JPEGS[2], JPEGS[5], saved("PNG"), GIFS[2], BMPS[0]], ids=len)
def test_a_cut_image_is_an_error_and_a_damaged_one_never_a_crash(data):
    rng = random.Random(0)
    for length in (9, 30, len(data) // 2, len(data) - 40):
        with pytest.raises(tfvfs.InvalidArgumentError):
            context.execute("DecodeImage", [data[:length]])
    for at in rng.sample(range(len(data)), 100):
        try:
            [image] = context.execute(
                "DecodeImage", [data[:at] + rng.randbytes(1) + data[at + 1 :]]
            )
            assert image.dtype == np.uint8
        except (tfvfs.InvalidArgumentError, tfvfs.UnimplementedError):
            pass


def test_a_few_bytes_cannot_claim_the_memory():
    start = JPEGS[0].index(b"\xff\xc0") + 5
    jpeg = JPEGS[0][:start] + b"\xf0\0\xf0\0" + JPEGS[0][start + 4 :]
    frames = b"GIF89a\0\x10\0\x10\0\0\0" + b",\0\0\0\0\0\x10\0\x10\0\2\0" * 9 + b";"
    for data in (png(8, 2, size=(60_000, 60_000)), jpeg, frames):
        with pytest.raises(tfvfs.InvalidArgumentError, match="the limit is 80,000,000"):
            context.execute("DecodeImage", [data])


def test_a_missing_codec_names_the_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    with pytest.raises(tfvfs.UnimplementedError, match="pip install"):
        context.execute("DecodeJpeg", [JPEGS[0]])


@pytest.mark.parametrize("images", [JPEGS[:4], [saved("PNG"), *PNGS[:4]]], ids=["jpeg", "png"])
def test_a_model_that_takes_image_bytes_gives_tensorflows_answers_from_s3(tf, s3, tmp_path, images):
    module = tf.Module()
    module.weights = tf.Variable(RNG.normal(size=(3, 3, 3, 4)).astype(np.float32))
    decode = tf.io.decode_png if images[0][1:4] == b"PNG" else tf.io.decode_jpeg

    def prepare(data):
        image = tf.image.resize(decode(data, channels=3), [16, 16], "bicubic", antialias=True)
        return tf.image.adjust_contrast(tf.image.adjust_saturation(image / 255, 1.2), 0.9)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")])
    def serve(batch):
        features = tf.nn.conv2d(tf.map_fn(prepare, batch, tf.float32), module.weights, 2, "SAME")
        return {"scores": tf.nn.softmax(tf.reduce_mean(features, [1, 2]))}

    tf.saved_model.save(module, tmp_path / "model", serve)
    s3.env.sync(tmp_path / "model", s3.uri("model"))
    got = runtime.load(s3.uri("model"), env=s3.env).call(inputs={"image_bytes": images})
    np.testing.assert_allclose(got["scores"], serve(images)["scores"], rtol=1e-4)


def test_no_flipped_bit_of_a_png_gives_other_pixels():
    data = PNGS[5]
    for at in range(len(data)):
        with pytest.raises(tfvfs.InvalidArgumentError):
            context.execute("DecodePng", [data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]])


def test_a_header_of_no_pixels_or_of_an_impossible_kind_spends_no_memory():
    def chunk(name, body):
        return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)

    def header(width, height, depth=8):
        return chunk(b"IHDR", struct.pack(">IIBB3x", width, height, depth, 0))

    rest = chunk(b"IDAT", zlib.compress(bytes(100 << 20))) + chunk(b"IEND", b"")
    starts = [header(0, 1), header(1, 0), header(8000, 8000, 255), header(8000, 8000, 16)]
    starts += [header(1, 1) + header(10_000, 10_000)]
    images = [b"\x89PNG\r\n\x1a\n" + start + rest for start in starts]
    images += [b"GIF89a\1\0\1\0\x87\0\0" + bytes(768) + b",\0\0\0\0\0\0\1\0\0\2\0" * 90_000]
    for data in images:
        tracemalloc.start()
        try:
            with pytest.raises(tfvfs.InvalidArgumentError, match="damaged"):
                context.execute("DecodeImage", [data])
            assert tracemalloc.get_traced_memory()[1] < 60 << 20
        finally:
            tracemalloc.stop()
