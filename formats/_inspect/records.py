"""The facts that ``tfvfs inspect`` shows of a TFRecord file or an event log."""

import collections
import contextlib
from array import array
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import NDArray

from tfvfs.formats._inspect.contents import Records
from tfvfs.formats._paths import join
from tfvfs.formats._protos.event_pb2 import Summary
from tfvfs.formats._protos.example_pb2 import Feature, SequenceExample
from tfvfs.formats._records.events import read_events
from tfvfs.formats._records.framing import MAX_RECORD_BYTES, Flaw
from tfvfs.formats._records.source import Source
from tfvfs.plugins import Env

_SAMPLE = 1000
_CURVE_POINTS = 20
_FEATURE_TYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}
_VALUE_KINDS = {"histo": "histograms", "image": "images", "audio": "audio"}


def summarize_records(subject: Records, env: Env) -> dict[str, Any]:
    count = size = damaged = 0
    sample = _Sample()
    with contextlib.closing(Source(env, subject.uri, MAX_RECORD_BYTES)) as source:
        for item in source.scan():
            if isinstance(item, Flaw):
                damaged += 1
                continue
            for record in item[: max(_SAMPLE - count, 0)]:
                sample.add(record)
            count, size = count + len(item), size + sum(map(len, item))
    return {
        "records": count,
        "bytes": size,
        "compression": source.compression,
        "damaged": damaged,
        "sampled": min(count, _SAMPLE),
        "features": dict(sorted(sample.features.items())) if sample.all_examples else None,
        "feature_lists": dict(sorted(sample.lists.items())) if sample.all_examples else None,
    }


class _Sample:
    """The features of some records. An Example parses as a SequenceExample with no lists."""

    def __init__(self) -> None:
        self.all_examples = True
        self.features: dict[str, dict[str, Any]] = {}
        self.lists: dict[str, dict[str, Any]] = {}

    def add(self, record: bytes) -> None:
        try:
            example = SequenceExample.FromString(record)
        except DecodeError:
            self.all_examples = False
            return
        if any(len(UnknownFieldSet(m)) for m in (example, example.context, example.feature_lists)):
            self.all_examples = False
        for name, feature in example.context.feature.items():
            kind = feature.WhichOneof("kind")
            length = len(getattr(feature, kind).value) if kind else 0
            self._note(self.features, name, [feature], length)
        for name, steps in example.feature_lists.feature_list.items():
            self._note(self.lists, name, list(steps.feature), len(steps.feature))

    @staticmethod
    def _note(found: dict[str, Any], name: str, features: list[Feature], length: int) -> None:
        facts = found.setdefault(name, {"dtype": None, "records": 0, "lengths": [length, length]})
        facts["records"] += 1
        facts["lengths"] = _widened(facts["lengths"], length)
        for feature in features:
            if dtype := _FEATURE_TYPES.get(feature.WhichOneof("kind") or ""):
                facts["dtype"] = dtype if facts["dtype"] in (None, dtype) else "mixed"


def summarize_events(subject: Records, env: Env) -> dict[str, Any]:
    if subject.runs:
        return _summarize_runs(subject, env)
    count, steps = 0, None
    tags: dict[str, dict[str, Any]] = {}
    points = collections.defaultdict[str, "array[float]"](lambda: array("d"))
    with read_events(subject.uri, skip_damaged=True, env=env) as events:
        for event in events:
            count += 1
            for value in event.proto.summary.value:
                steps = _widened(steps, event.step)
                kind = "scalars" if value.tag in event.scalars else _kind(value)
                facts = tags.setdefault(value.tag, {"kind": kind, "count": 0, "steps": None})
                facts["count"] += 1
                facts["steps"] = _widened(facts["steps"], event.step)
                if value.tag in event.scalars:
                    facts["last"] = event.scalars[value.tag]
                    points[value.tag].extend((event.step, facts["last"]))
    return {
        "files": len(subject.files),
        "records": count,
        "damaged": events.skipped,
        "steps": steps,
        "tags": dict(sorted(tags.items())),
        "curves": {tag: _curve(np.reshape(points[tag], (-1, 2))) for tag in sorted(points)},
    }


def _curve(points: NDArray[np.float64]) -> dict[str, Any]:
    """The range of a scalar, and its mean over each of a few stretches of its steps."""
    values = points[np.argsort(points[:, 0], kind="stable"), 1]
    with np.errstate(all="ignore"):
        means = [part.mean() for part in np.array_split(values, min(len(values), _CURVE_POINTS))]
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return {"min": float(low), "max": float(high), "means": list(map(float, means))}


def _summarize_runs(subject: Records, env: Env) -> dict[str, Any]:
    runs = {
        name: summarize_events(Records("events", join(subject.uri, name), files), env)
        for name, files in subject.runs.items()
    }
    steps = [step for run in runs.values() for step in run["steps"] or ()]
    return {
        **{key: sum(run[key] for run in runs.values()) for key in ("files", "records", "damaged")},
        "steps": [min(steps), max(steps)] if steps else None,
        "tags": {},
        "curves": {},
        "runs": runs,
    }


def _kind(value: Summary.Value) -> str:
    field = value.WhichOneof("value") or ""
    return value.metadata.plugin_data.plugin_name or _VALUE_KINDS.get(field, "tensors")


def _widened(span: list[int] | None, number: int) -> list[int]:
    return [number, number] if span is None else [min(span[0], number), max(span[1], number)]
