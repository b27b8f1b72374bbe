"""Fourier transforms, and the front end of speech models."""

import struct
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import (
    COMPLEX64,
    FLOAT32,
    INT32,
    DType,
    integer,
    integers,
    narrow,
    require,
)
from tfvfs.runtime._kernels.shapes import padded
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError


def _transforms(suffix: str, rank: int) -> None:
    axes = tuple(range(-rank, 0))

    def check(x: Array, least: list[int]) -> None:
        pairs = zip(x.shape[-rank:], least, strict=True)
        require(all(size >= need for size, need in pairs), "the input is too short for fft_length")

    kernel(f"FFT{suffix}")(lambda x: narrow(np.fft.fftn(x, axes=axes), x))
    kernel(f"IFFT{suffix}")(lambda x: narrow(np.fft.ifftn(x, axes=axes), x))

    @kernel(f"RFFT{suffix}")
    def forward(x: Array, length: Array, *, Tcomplex: DType = COMPLEX64) -> Array:
        check(x, integers(length))
        return np.asarray(np.fft.rfftn(x, integers(length), axes), Tcomplex)

    @kernel(f"IRFFT{suffix}")
    def backward(x: Array, length: Array, *, Treal: DType = FLOAT32) -> Array:
        *outer, last = integers(length)
        check(x, [*outer, last // 2 + 1])
        return np.asarray(np.fft.irfftn(x, integers(length), axes), Treal)


_transforms("", 1)
_transforms("2D", 2)
_transforms("3D", 3)


@kernel("AudioSpectrogram")
def spectrogram(x: Array, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Any:
    require(x.ndim == 2 and window_size > 1 and stride > 0, "it takes a matrix, and a window of 2")
    steps = np.arange(window_size)
    frames = x.T[:, np.arange(0, len(x) - window_size + 1, stride)[:, None] + steps]
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * steps / window_size)
    sizes = np.abs(np.fft.rfft(frames * hann, 1 << (window_size - 1).bit_length()))
    return (sizes * sizes if magnitude_squared else sizes).astype(FLOAT32)


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


@kernel("Mfcc")
def mfcc(
    power: Array,
    rate: Array,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Any:
    low, high, bands = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    require(power.ndim == 3 and power.shape[2] > 1 and integer(rate) > 0, "it takes a spectrogram")
    require(0 <= low < high and 0 < dct_coefficient_count <= bands, "the filterbank is impossible")
    width = integer(rate) / 2 / (power.shape[2] - 1)
    bins = np.arange(int(1.5 + low / width), int(high / width) + 1)
    require(int(high / width) < power.shape[2], "the upper frequency is past the spectrogram")
    place = (_mel(bins * width) - _mel(low)) / (_mel(high) - _mel(low)) * (bands + 1)
    triangles = np.maximum(1 - np.abs(place[:, None] - np.arange(1, bands + 1)), 0)
    logs = np.log(np.maximum(np.sqrt(power[..., bins].astype(float)) @ triangles, 1e-12))
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands
    return (logs @ np.cos(angles) * np.sqrt(2 / bands)).astype(FLOAT32)


@kernel("DecodeWav", outputs="audio sample_rate")
def decode_wav(
    contents: Array, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[Array, Array]:
    data, at, chunks = contents.item(), 12, dict[bytes, bytes]()
    require(data[:4] == b"RIFF" and data[8:12] == b"WAVE", "it is not a WAV file")
    while at + 8 <= len(data) and b"data" not in chunks:
        name, size = struct.unpack_from("<4sI", data, at)
        chunks[name] = data[at + 8 : at + 8 + size]
        require(len(chunks[name]) == size, "the WAV file is cut short")
        at += 8 + size + size % 2
    if len(chunks.get(b"fmt ", b"")) < 16 or b"data" not in chunks:
        raise InvalidArgumentError("the WAV file lacks its format or its samples")
    coding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", chunks[b"fmt "])
    require(coding == 1 and bits == 16 and channels, "the WAV file is not 16-bit PCM")
    count = len(chunks[b"data"]) // (2 * channels)
    audio = np.frombuffer(chunks[b"data"], "<i2", count * channels).reshape(count, channels)
    if desired_samples != -1:
        require(desired_samples >= 0, "desired_samples is negative")
        audio = padded(audio[:desired_samples], [(0, max(desired_samples - count, 0)), (0, 0)])
    if desired_channels != -1:
        require(desired_channels >= 0, "desired_channels is negative")
        audio = audio[:, np.minimum(np.arange(desired_channels), channels - 1)]
    return audio.astype(FLOAT32) / 32768, np.array(rate, INT32)


@kernel("DecodeRaw")
def decode_raw(strings: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    items = strings.ravel().tolist()
    require(len(set(map(len, items))) <= 1, "the strings must have one length")
    values = np.frombuffer(b"".join(items), out_type)
    values = values.reshape(*strings.shape, values.size // max(len(items), 1))
    return values if little_endian else values.byteswap()
