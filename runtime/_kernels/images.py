"""Resizing and cropping images, and choosing among boxes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import (
    INT32,
    check_indices,
    integer,
    integers,
    narrow,
    require,
    supported,
    wide,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array

Taps = list[tuple[Array, Array]]
"""Along one axis, each output is a sum over these: an input's index, and its weight."""
Sampler = Callable[[int, int, bool, bool], Taps]


def _positions(old: int, new: int, corners: bool, centres: bool) -> Any:
    """In float32, as in TensorFlow: the rounding decides which pixel is the nearest."""
    require(old > 0 and new > 0, "an image has no pixels")
    require(not (corners and centres), "align_corners excludes half_pixel_centers")
    inset = corners and new > 1
    scale = np.float32(old - inset) / np.float32(new - inset)
    return (np.arange(new, dtype=np.float32) + np.float32(centres / 2)) * scale


def _nearest(old: int, new: int, corners: bool, centres: bool) -> Taps:
    at = _positions(old, new, corners, centres).astype(float) + corners / 2
    return [(np.minimum(at.astype(int), old - 1), np.ones(new, np.float32))]


def _linear(old: int, new: int, corners: bool, centres: bool) -> Taps:
    at = _positions(old, new, corners, centres) - centres / 2
    low, high = (np.clip(edge(at), 0, old - 1).astype(int) for edge in (np.floor, np.ceil))
    return [(low, 1 - at % 1), (high, at % 1)]


def _cubic(old: int, new: int, corners: bool, centres: bool) -> Taps:
    at, a = _positions(old, new, corners, centres) - centres / 2, -0.5 if centres else -0.75
    # TensorFlow looks the weights up in a table of 1024 steps.
    offset, taps = np.rint(at % 1 * 1024) / 1024, []
    for step in (-1, 0, 1, 2):
        d, index = np.abs(offset - step), np.floor(at).astype(int) + step
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        inside = np.clip(index, 0, old - 1)
        taps.append(
            (inside, (near if step in (0, 1) else far) * ((inside == index) | (not centres)))
        )
    total = sum(weight for _, weight in taps)
    return [(index, weight / total) for index, weight in taps]


def _resize(op: str, sampler: Sampler) -> None:
    @kernel(op)
    def resize(
        x: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Array:
        require(x.ndim == 4 and size.shape == (2,), "it takes four axes, and a height and a width")
        for axis, new in zip((2, 1), integers(size)[::-1], strict=True):
            taps = sampler(x.shape[axis], new, align_corners, half_pixel_centers)
            if sampler is _nearest:
                x = x.take(taps[0][0], axis)
            else:
                x, shape = np.asarray(x, np.float32), (-1,) + (1,) * (3 - axis)
                x = np.asarray(sum(x.take(at, axis) * w.reshape(shape) for at, w in taps))
        return x

    @kernel(f"{op}Grad")
    def resize_grad(
        dy: Array, original: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Array:
        """``original`` is the image, or for the nearest neighbour its size."""
        sizes = integers(original) if sampler is _nearest else original.shape[1:3]
        dx = wide(dy)
        for axis, old in zip((1, 2), sizes, strict=True):
            new = dx.shape[axis]
            matrix = np.zeros((old, new), dx.dtype)
            for index, weight in sampler(old, new, align_corners, half_pixel_centers):
                matrix[index, np.arange(new)] += weight
            dx = np.moveaxis(np.tensordot(matrix, dx, (1, axis)), 0, axis)
        return narrow(dx, dy if sampler is _nearest else original)


_resize("ResizeNearestNeighbor", _nearest)
_resize("ResizeBilinear", _linear)
_resize("ResizeBicubic", _cubic)


@kernel("ResizeArea")
def resize_area(x: Array, size: Array, *, align_corners: bool = False) -> Array:
    require(x.ndim == 4 and size.shape == (2,), "it takes four axes, and a height and a width")
    x = np.asarray(x, np.float32)
    for axis, new in zip((1, 2), integers(size), strict=True):
        old, inset = x.shape[axis], align_corners and new > 1
        require(old > inset and new > 0, "an image has no area")
        scale = np.float32(old - inset) / np.float32(new - inset)
        edges, total = np.arange(new + 1, dtype=np.float32) * scale, np.zeros((), np.float32)
        for step in range(int(scale) + 2):
            at = np.floor(edges[:-1]) + step
            share = np.minimum(edges[1:], at + 1) - np.maximum(edges[:-1], at)
            share = share.reshape((-1,) + (1,) * (3 - axis))
            pixels = x.take(np.minimum(at.astype(int), old - 1), axis)
            total = total + np.where(share > 0, pixels * share, 0)
        x = np.asarray(total / scale)
    return x


@kernel("CropAndResize")
def crop_and_resize(
    images: Array,
    boxes: Array,
    owners: Array,
    size: Array,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Array:
    supported("method", method, "bilinear", "nearest")
    require(images.ndim == 4 and boxes.shape == (len(owners), 4), "it wants an image for each box")
    check_indices(owners, len(images))
    result = np.empty((len(boxes), *integers(size), images.shape[3]), np.float32)
    for crop, box, owner in zip(result, boxes, owners, strict=True):
        x, inside = images[owner], []
        for axis, new in enumerate(integers(size)):
            start, stop, last = box[axis], box[axis + 2], np.float32(x.shape[axis] - 1)
            step = (stop - start) * last / np.float32(max(new - 1, 1))
            first = start * last if new > 1 else (start + stop) / np.float32(2) * last
            at = first + np.arange(new, dtype=np.float32) * step
            inside.append((at >= 0) & (at <= last))
            at = np.where(inside[-1], np.floor(at + 0.5) if method == "nearest" else at, 0)
            low, high = (x.take(f(at).astype(int), axis).astype("f") for f in (np.floor, np.ceil))
            x = low + (high - low) * (at % 1).reshape((-1,) + (1,) * (2 - axis))
        crop[...] = np.where(np.outer(*inside)[..., None], x, extrapolation_value)
    return result


def _suppress(
    boxes: Array, scores: Array, limit: Array, overlap: Any, least: Any = -np.inf, sigma: float = 0
) -> tuple[Array, Array]:
    """The best boxes, each of which removes or weakens those that it overlaps, and their scores."""
    require(scores.ndim == 1 and boxes.shape == (len(scores), 4), "it wants a score for each box")
    require(0 <= overlap <= 1 and sigma >= 0 and integer(limit) >= 0, "a threshold is out of range")
    corners = boxes.astype(np.float32).reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas, left, scores = (high - low).prod(1), np.flatnonzero(scores > least), scores.copy()
    chosen: list[int] = []
    while len(left) and len(chosen) < integer(limit):
        chosen.append(best := left[scores[left].argmax()])
        left = left[left != best]
        sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
        shared = np.maximum(sides, 0).prod(1)
        ratio = np.where(shared > 0, shared / (areas[left] + areas[best] - shared), 0)
        if sigma:
            scores[left] *= np.exp(-0.5 / sigma * ratio * ratio)
        left = left[scores[left] > least if sigma else ratio <= overlap]
    return np.array(chosen, INT32), scores[chosen]


def _filled(x: Array, limit: Array, wanted: bool) -> Array:
    return np.pad(x, (0, integer(limit) - len(x))) if wanted else x


@kernel("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(boxes: Array, scores: Array, limit: Array, *thresholds: Any) -> Array:
    return _suppress(boxes, scores, limit, *thresholds)[0]


@kernel("NonMaxSuppression")
def suppress_at(boxes: Array, scores: Array, limit: Array, *, iou_threshold: float = 0.5) -> Array:
    return suppress(boxes, scores, limit, np.float32(iou_threshold))


@kernel("NonMaxSuppressionV4", outputs="selected_indices valid_outputs")
def suppress_padded(*inputs: Array, pad_to_max_output_size: bool = False) -> tuple[Array, Array]:
    chosen = suppress(*inputs)
    return _filled(chosen, inputs[2], pad_to_max_output_size), np.array(len(chosen), INT32)


@kernel("NonMaxSuppressionV5", outputs="selected_indices selected_scores valid_outputs")
def suppress_softly(*inputs: Array, pad_to_max_output_size: bool = False) -> list[Array]:
    boxes, scores, limit, overlap, least, sigma = inputs
    found = _suppress(boxes, scores, limit, overlap, least, float(sigma))
    filled = [_filled(part, limit, pad_to_max_output_size) for part in found]
    return [*filled, np.array(len(found[0]), INT32)]


@kernel(
    "CombinedNonMaxSuppression", outputs="nmsed_boxes nmsed_scores nmsed_classes valid_detections"
)
def suppress_by_class(
    boxes: Array,
    scores: Array,
    class_limit: Array,
    total_limit: Array,
    overlap: Array,
    least: Array,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Array]:
    batch, count, classes = scores.shape
    boxes, size = np.broadcast_to(boxes, (batch, count, classes, 4)), integer(total_limit)
    require(size > 0 and integer(class_limit) > 0, "the limits must be positive")
    size = min(size, classes * integer(class_limit)) if pad_per_class else size
    kept = [np.zeros((batch, size, *rest), np.float32) for rest in ((4,), (), ())]
    valid = np.zeros(batch, INT32)
    for image in range(batch):
        found = [
            (box, label)
            for label in range(classes)
            for box in suppress(
                boxes[image, :, label], scores[image, :, label], class_limit, overlap, least
            )
        ]
        pairs = np.array(found, int).reshape(-1, 2)
        best = np.argsort(-scores[image][tuple(pairs.T)], kind="stable")[:size]
        index, valid[image] = tuple(pairs[best].T), len(best)
        for result, values in zip(
            kept, (boxes[image][index], scores[image][index], index[1]), strict=True
        ):
            result[image, : len(best)] = values
    return [np.clip(kept[0], 0, 1) if clip_boxes else kept[0], *kept[1:], valid]
