"""Shows the driver's side of a failure: its own calls and replies, and where it raised."""

import contextlib
import dataclasses
import inspect
import os
import traceback
from collections.abc import Iterator
from typing import Any

from tfvfs.conformance._journal import Call, Journal, describe
from tfvfs.filesystems import (
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    ObjectStoreDriver,
    Page,
    Reader,
    SpooledWriter,
    Writer,
)

_INTERFACE = {*ObjectStoreDriver.__mro__, Reader, Writer, SpooledWriter}
_PYTHON = os.path.dirname(os.__file__) + os.sep
_NO_REQUEST = {"classify", "resolve", "store_id", "is_root", "same_file", "server", "available"}
_NO_REQUEST |= {"os_path", "checks_transfers", "download_checker", "describe"}
_VALUES = (Chunk, Condition, Entry, FileStatistics, Page)


def traced(journal: Journal, driver: Driver, label: str = "driver") -> Driver:
    """A stand-in for the driver, whose calls go to the journal."""
    stand_in: Any = _Traced(journal, driver, label)
    return stand_in  # type: ignore[no-any-return]


def origin(error: BaseException | None, journal: Journal) -> str:
    """The line of the driver's at which the error began. Else the innermost outside Python."""
    frames: list[traceback.FrameSummary] = []
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        frames += traceback.StackSummary.extract(
            traceback.walk_tb(error.__traceback__), lookup_lines=False
        )
        error = error.__cause__ or error.__context__
    own = [frame for frame in frames if frame.filename in journal.driver_files]
    frames = own or [frame for frame in frames if not frame.filename.startswith(_PYTHON)] or frames
    return f"{frames[-1].filename}:{frames[-1].lineno}, in {frames[-1].name}" if frames else ""


def _shown(value: object) -> str:
    """As ``describe``, with the interface's values cut down to the fields that are set."""
    if isinstance(value, _VALUES):
        fields = [(f, getattr(value, f.name)) for f in dataclasses.fields(value)]
        if isinstance(value, Entry):
            fields = [(f, one) for f, one in fields if f.name != "stat"]
        parts = [
            f"{f.name}={_shown(one)}"
            for f, one in fields
            if (one != f.default or f.name == "length") and f.name != "mtime_nsec"
        ]
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, list | tuple):
        more = [f"... {len(value)} in all"] if len(value) > 6 else []
        return f"[{', '.join([*map(_shown, value[:6]), *more])}]"
    plain = isinstance(value, str | int | bytes | bytearray | memoryview | dict | None)
    return describe(value) if plain else f"<{type(value).__name__}>"


class _Traced:
    def __init__(self, journal: Journal, target: object, label: str) -> None:
        self._journal, self._target, self._label = journal, target, label
        for cls in set(type(target).__mro__) - _INTERFACE:
            functions = filter(inspect.isfunction, vars(cls).values())
            journal.driver_files |= {inspect.unwrap(f).__code__.co_filename for f in functions}

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        inherited = getattr(member, "__func__", member) is getattr(Driver, name, None)
        if not callable(member) or name in _NO_REQUEST or inherited:
            return member

        def call(*arguments: object) -> Any:
            shown = ", ".join(map(_shown, arguments))
            entry = self._journal.driver_call(f"{self._label}.{name}({shown})")
            with self._noting_errors(entry):
                value = member(*arguments)
            # A report is handed on, and a signed URL is as good as a password.
            entry.outcome = "OK" if value is None or name == "signed_url" else _shown(value)
            if value is not None and name.startswith("open_"):
                return _Traced(self._journal, value, "reader" if name == "open_read" else "writer")
            lazy = name == "list" and isinstance(value, Iterator)
            return self._items(entry, value) if lazy else value

        return call

    def _items(self, entry: Call, items: Iterator[object]) -> Iterator[object]:
        given = []
        with self._noting_errors(entry):
            for item in items:
                given.append(item)
                yield item
        entry.outcome = _shown(given)

    @contextlib.contextmanager
    def _noting_errors(self, entry: Call) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            place = origin(error, self._journal).rpartition("/")[2]
            entry.outcome = f"{type(error).__name__}: {error} ({place})"
            raise
