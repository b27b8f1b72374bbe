"""What forked children count, in memory that they share with their parent.

Each child has a sheet of its own, and writes to it as it counts. So nothing is lost when a worker
ends without a word, and no lock lies between processes.
"""

import contextlib
import json
import mmap
import os
import threading
from collections.abc import Callable, Iterator

_NUMBERS, _TEXT_BYTES = 4096, 32 << 10

Key = tuple[int, tuple[str, ...]]
"""A metric's serial number, and a cell's labels."""
Absorb = Callable[[Key, list[float]], None]


class Sheet:
    """The numbers start with the child's process id and the length of the text. The text has a line
    for each cell, with its key and its place among the numbers."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 8 * _NUMBERS + _TEXT_BYTES)
        self._numbers = memoryview(self._memory)[: 8 * _NUMBERS].cast("d")
        self._rows: dict[Key, memoryview[float]] = {}
        self._used = 2

    def sign(self) -> None:
        self._numbers[0] = os.getpid()

    def row(self, key: Key, size: int) -> "memoryview[float]":
        """For the child, which holds the lock of the cells."""
        if key not in self._rows:
            line, at = json.dumps([*key, self._used, size]).encode() + b"\n", int(self._numbers[1])
            if self._used + size > _NUMBERS or at + len(line) > _TEXT_BYTES:
                return memoryview(bytearray(8 * size)).cast("d")
            self._memory[8 * _NUMBERS + at : 8 * _NUMBERS + at + len(line)] = line
            self._numbers[1] = at + len(line)
            self._rows[key] = self._numbers[self._used : self._used + size]
            self._used += size
        return self._rows[key]

    def rows(self) -> Iterator[tuple[Key, list[float]]]:
        for line in self._memory[8 * _NUMBERS : 8 * _NUMBERS + int(self._numbers[1])].splitlines():
            with contextlib.suppress(ValueError):  # It may be being written.
                serial, labels, start, size = json.loads(line)
                yield (serial, tuple(labels)), list(self._numbers[start : start + size])

    def has_ended(self) -> bool:
        try:
            os.kill(int(self._numbers[0]) or os.getpid(), 0)
        except (ProcessLookupError, PermissionError):
            return True
        return False


class Workers:
    """``absorb`` takes the counts of a child that has ended."""

    def __init__(self) -> None:
        self.own: Sheet | None = None
        self.absorb: Absorb = lambda key, numbers: None
        self._children: list[Sheet] = []
        self._coming: dict[int, Sheet] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before, after_in_child=self._in_child)

    def _before(self) -> None:
        for sheet in [sheet for sheet in self._children if sheet.has_ended()]:
            with contextlib.suppress(ValueError):  # Another thread may have been quicker.
                self._children.remove(sheet)
                for row in sheet.rows():
                    self.absorb(*row)
        self._coming.pop(threading.get_ident(), None)
        with contextlib.suppress(OSError):
            self._children.append(sheet := Sheet())
            self._coming[threading.get_ident()] = sheet

    def _in_child(self) -> None:
        self.own, self._children = self._coming.get(threading.get_ident()), []
        self._coming.clear()
        if self.own is not None:
            self.own.sign()

    def rows(self, serial: int) -> list[tuple[Key, list[float]]]:
        return [row for sheet in self._children[:] for row in sheet.rows() if row[0][0] == serial]


workers = Workers()
