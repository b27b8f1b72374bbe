"""What commands print. Names come from files, so none is trusted to be printable."""

import contextlib
import json
import math
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from tfvfs._system import redact
from tfvfs.plugins import Env
from tfvfs.status import NotFoundError, StatusError

# One long name should not push every other row off the screen.
_MAX_PADDING = 80


def printable(text: str) -> str:
    """The text on one line, with control codes spelt out as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def columns(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """The rows as indented lines. ``align`` has a ``<`` or a ``>`` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _MAX_PADDING) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{cell:{a}{w}}" for cell, a, w in zip(row, align, widths, strict=True))
        yield ("  " + "  ".join(padded)).rstrip()


def byte_size(count: int) -> str:
    size, unit = float(count), "B"
    for larger in ("KiB", "MiB", "GiB", "TiB"):
        if round(size, 1) >= 1024:
            size, unit = size / 1024, larger
    return f"{count} B" if unit == "B" else f"{size:.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shape_text(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def print_json(value: object) -> None:
    click.echo(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN", "Infinity" or "-Infinity", as a string.
    return value


FAILED = 1
_NO_PATTERNS = "operands are not patterns, so name the folder, with --include where it is offered"


def say(message: str) -> None:
    click.echo(f"tfvfs: {printable(redact(message))}", err=True)


def described(error: StatusError | MemoryError) -> str:
    if isinstance(error, NotFoundError) and "*" in str(error.filename or ""):
        return f"{error.code.name}: {error.message}; {_NO_PATTERNS}"
    if isinstance(error, StatusError):
        return f"{error.code.name}: {error.message}"
    return "RESOURCE_EXHAUSTED: out of memory"


class Failures:
    """A ``with`` block whose end makes the exit status 1 if any were reported in it."""

    def __init__(self) -> None:
        self._any = False

    def report(self, error: StatusError) -> None:
        self._any = True
        say(described(error))

    @contextlib.contextmanager
    def passed_over(self) -> Iterator[None]:
        try:
            yield
        except StatusError as error:
            self.report(error)

    def __enter__(self) -> "Failures":
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None and self._any:
            click.get_current_context().exit(FAILED)


if TYPE_CHECKING:
    from tqdm import tqdm

_TICK_SECONDS = 0.2


class Progress:
    """Counts finished items; threads may share it. It also shows the bytes that ``env`` moves to
    or from remote stores, so that one large file does not look stuck."""

    def __init__(self, env: Env, total: int | None, unit: str) -> None:
        self._env = env
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._bar: tqdm[NoReturn] | None = None
        if sys.stderr.isatty():
            from tqdm import tqdm as Bar

            self._bar = Bar(total=total, unit=f" {unit}s", leave=False, dynamic_ncols=True)
            threading.Thread(target=self._tick, args=(self._bar,), daemon=True).start()

    def advance(self, count: int = 1) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.update(count)

    def show(self, done: int, total: int) -> None:
        if self._bar is not None:
            if self._bar.total != total:
                with self._lock:
                    self._bar.total = total
                    self._bar.refresh()
            self.advance(done - int(self._bar.n))

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """For printing a line of one's own, one thread at a time."""
        with self._lock:
            if self._bar is not None:
                self._bar.clear()
            yield

    def _tick(self, bar: "tqdm[NoReturn]") -> None:
        before = self._moved()
        while not self._ended.wait(_TICK_SECONDS):
            moved = self._moved() - before
            with self._lock:
                if not self._ended.is_set():
                    bar.set_postfix_str(f"{byte_size(moved)} transferred" if moved else "")

    def _moved(self) -> int:
        schemes = self._env.stats()["schemes"].values()
        return int(max(sum(s[way] for s in schemes) for way in ("bytes_read", "bytes_written")))

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._ended.set()
            if self._bar is not None:
                self._bar.close()


def stats_lines(stats: Mapping[str, Any]) -> Iterator[str]:
    cache = stats["cache"]
    blocks = {name: count for name, count in cache.items() if count and not name.endswith("bytes")}
    if int(cache["max_bytes"]) and cache["bytes"]:
        held = f"{byte_size(int(cache['bytes']))} of {byte_size(int(cache['max_bytes']))}"
        yield f"cache: {held}; blocks: {_counts(blocks)}"
    elif cache["hits"] or cache["disk_hits"]:
        yield f"cache: blocks: {_counts(blocks)}"
    if not any(scheme["calls"] for scheme in stats["schemes"].values()):
        yield "no requests were made"
    for name, scheme in stats["schemes"].items():
        if not scheme["calls"]:  # Local and memory files are not counted.
            continue
        facts = [counted(int(sum(scheme["requests"].values())), "request")]
        for way in ("read", "written"):
            facts += [f"{byte_size(int(n))} {way}"] if (n := scheme[f"bytes_{way}"]) else []
        facts += [f"{scheme['retries']:,.0f} retried"] * bool(scheme["retries"])
        yield f"{name}: {', '.join(facts)}"
        twice = f"; {scheme['sent_twice']:,.0f} late reads sent twice" * bool(scheme["sent_twice"])
        yield f"  waited {scheme['wait_seconds']:.2f} s for the store{twice}"
        # "Missing" is the usual answer to a look at a target.
        errors = {code: n for code, n in scheme["errors"].items() if code != "NOT_FOUND"}
        for title, counts in (("requests", scheme["requests"]), ("errors", errors)):
            if counts:
                yield f"  {title}: {_counts(counts)}"
        rows = [["call", "count", "mean ms", "max ms"]]
        for call, took in scheme["latency"].items():
            mean = took["sum"] / max(took["count"], 1)
            rows.append(
                [call, f"{took['count']:,}", f"{mean * 1e3:.1f}", f"{took.get('max', 0) * 1e3:.1f}"]
            )
        yield from columns(rows, "<>>>")
    for name, cells in stats["metrics"].items():
        for cell in cells:
            labels = "".join(f" {label}={value}" for label, value in cell["labels"].items())
            yield printable(f"{name}{labels}: {cell['value']}")


def _counts(counts: Mapping[str, float]) -> str:
    return printable(", ".join(f"{name} {count:,.0f}" for name, count in counts.items()))
