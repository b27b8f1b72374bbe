"""Asserting and printing."""

import sys
from typing import Any

import numpy as np

from tfvfs.runtime._attributes import raw
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import Array, is_inexact
from tfvfs.status import InvalidArgumentError, UnimplementedError


def _item(value: Any, dtype: Any, quoted: bool) -> str:
    if isinstance(value, bytes):
        text = value.decode(errors="backslashreplace")
        return f'"{text}"' if quoted else text
    return f"{float(value):.9g}" if is_inexact(dtype) and dtype.kind != "c" else str(value + 0)


def _first(array: Array, count: int) -> str:
    shown = array.ravel()[: None if count < 0 else count].tolist()
    more = "..." if len(shown) < array.size else ""
    return "[" + " ".join(_item(value, array.dtype, False) for value in shown) + more + "]"


def _nested(array: Array, edge: int, depth: int = 0) -> str:
    if not array.ndim:
        return _item(array.item(), array.dtype, depth > 0)
    cut = 0 <= 2 * edge < len(array)
    rows = [*range(edge), None, *range(len(array) - edge, len(array))] if cut else range(len(array))
    gap = "\n" * (array.ndim - 1) + " " * (depth + 1 if array.ndim > 1 else 1)
    parts = ("..." if at is None else _nested(array[at, ...], edge, depth + 1) for at in rows)
    return f"[{gap.join(parts)}]"


@kernel("Assert", outputs="", stateful=True)
def assert_(condition: Array, *data: Array, summarize: int = 3) -> None:
    if not condition.item():
        raise InvalidArgumentError(
            "assertion failed: " + " ".join(_first(x, summarize) for x in data)
        )


@kernel("StringFormat")
def string_format(
    *inputs: Array, template: str = "%s", placeholder: str = "%s", summarize: int = 3
) -> bytes:
    first, *pieces = template.split(placeholder)
    filled = (_nested(x, summarize) + piece for x, piece in zip(inputs, pieces, strict=True))
    return raw(first + "".join(filled))


@kernel("PrintV2", outputs="", stateful=True)
def print_text(step: Step, text: Array, *, output_stream: str = "stderr", end: str = "\n") -> None:
    line = text.item() + raw(end)
    if output_stream.startswith("file://"):
        with step.files.env.open(
            step.files.writable(output_stream[len("file://") :]), "ab"
        ) as file:
            file.write(line)
    elif output_stream in ("stdout", "stderr", "log(info)", "log(warning)", "log(error)"):
        stream = sys.stdout if output_stream == "stdout" else sys.stderr
        stream.write(line.decode(errors="backslashreplace"))
    else:
        raise UnimplementedError(f"output_stream={output_stream!r} is not supported")


@kernel("Print", ignores="U", stateful=True, planned=True)
def print_data(*, message: str = "", first_n: int = -1, summarize: int = 3) -> Any:
    printed = 0

    def run(value: Array, *data: Array) -> Array:
        nonlocal printed
        if first_n < 0 or printed < first_n:
            printed += 1
            print(
                message + "".join(_first(np.asarray(x), summarize) for x in data), file=sys.stderr
            )
        return value

    return run
