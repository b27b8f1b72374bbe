"""The geometry of a window that slides over images, for convolutions and pooling."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import require, supported
from tfvfs.runtime._kernels.shapes import padded
from tfvfs.runtime._values import Array

Ints = tuple[int, ...]


class Layout:
    """Kernels compute with the channels last. This converts from and to ``data_format``."""

    def __init__(self, data_format: str, rank: int) -> None:
        supported(
            "data_format", data_format, *(("NDHWC", "NCDHW") if rank == 5 else ("NHWC", "NCHW"))
        )
        self.rank, self.channels_first = rank, data_format[1] == "C"

    def inward(self, x: Array) -> Array:
        require(x.ndim == self.rank, f"an input has {x.ndim} axes, not {self.rank}")
        return np.moveaxis(x, 1, -1) if self.channels_first else x

    def outward(self, x: Array) -> Array:
        return np.moveaxis(x, -1, 1) if self.channels_first else x

    def ordered(self, values: Sequence[Any]) -> tuple[Any, ...]:
        require(len(values) == self.rank, f"{list(values)} does not have {self.rank} entries")
        return (values[0], *values[2:], values[1]) if self.channels_first else tuple(values)

    def spatial(self, name: str, values: Sequence[Any], neutral: Any = 1) -> tuple[Any, ...]:
        batch, *inner, channels = self.ordered(values)
        supported(f"{name} of the batch and the channels", (batch, channels), (neutral, neutral))
        return tuple(inner)


class Windows:
    """Where a window of ``sizes`` falls on images of ``shape``, whose channels are last."""

    def __init__(
        self,
        layout: Layout,
        shape: Ints,
        sizes: Ints,
        strides: Ints,
        padding: str,
        explicit: Ints = (),
        dilations: Ints | None = None,
    ) -> None:
        supported("padding", padding, "SAME", "VALID", "EXPLICIT")
        require(bool(explicit) == (padding == "EXPLICIT"), "explicit_paddings go with EXPLICIT")
        self.shape, self.sizes, self.strides = shape, sizes, layout.spatial("strides", strides)
        self.dilations = layout.spatial("dilations", dilations or (1,) * layout.rank)
        require(min(*sizes, *self.strides, *self.dilations) > 0, "a size or step is not positive")
        require(min(explicit, default=0) >= 0, "a padding is negative")
        pairs = list(zip(explicit[::2], explicit[1::2], strict=True)) or [(0, 0)] * layout.rank
        self.pads = list(layout.spatial("explicit_paddings", pairs, (0, 0)))
        counts = []
        for axis, (size, stride) in enumerate(zip(shape[1:-1], self.strides, strict=True)):
            span = (sizes[axis] - 1) * self.dilations[axis] + 1
            if padding == "SAME":
                total = max((-(-size // stride) - 1) * stride + span - size, 0)
                self.pads[axis] = (total // 2, total - total // 2)
            counts.append(int((size + sum(self.pads[axis]) - span + stride) / stride))
        require(min(counts) >= 0, "the window is larger than the padded input")
        self.counts = tuple(counts)

    def pad(self, x: Array, value: Any = None) -> Array:
        return padded(x, [(0, 0), *self.pads, (0, 0)], value)

    def canvas(self, dtype: Any) -> tuple[Array, Array]:
        """Padded zeros, and the view of them without the padding."""
        pairs = list(zip(self.shape, [(0, 0), *self.pads, (0, 0)], strict=True))
        whole = np.zeros([size + sum(pad) for size, pad in pairs], dtype)
        return whole, whole[tuple(slice(pad[0], pad[0] + size) for size, pad in pairs)]

    def view(self, x: Array) -> Array:
        """Padded images as [batch, *positions, *window, channels], without a copy."""
        inner = np.array(x.strides[1:-1])
        steps = (x.strides[0], *inner * self.strides, *inner * self.dilations, x.strides[-1])
        shape = (len(x), *self.counts, *self.sizes, x.shape[-1])
        return np.lib.stride_tricks.as_strided(x, shape, steps, writeable=False)

    def taps(self) -> Iterator[tuple[Ints, tuple[slice, ...]]]:
        """Each place in the window, with the index of all that it sees of padded images."""
        for tap in itertools.product(*map(range, self.sizes)):
            axes = zip(tap, self.dilations, self.counts, self.strides, strict=True)
            yield tap, (slice(None), *(slice(t * d, t * d + n * s, s) for t, d, n, s in axes))

    def check_output(self, dy: Array, channels: int) -> None:
        wanted = (self.shape[0], *self.counts, channels)
        require(dy.shape == wanted, f"the gradient has the shape {dy.shape}, not {wanted}")
