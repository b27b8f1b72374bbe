"""Run: one fetch of neighbouring blocks, which any number of readers can wait on."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from tfvfs._system import Task, process, stopping
from tfvfs.cache._spare import SIZE, SpareBuffers
from tfvfs.filesystems import Body, read_into, read_up_to
from tfvfs.status import DataLossError

Block = bytes | memoryview


@dataclass(frozen=True, slots=True)
class Version:
    """One version of one file, and how to get a range of it."""

    name: Hashable
    signature: Hashable
    size: int | None
    fetch: Callable[[int, int], Body]
    fetch_many: Callable[[list[tuple[int, int]]], list[bytes | None]] | None = None
    """For small ranges, in one batch. Where it gives None, it takes ``fetch``."""


class Run:
    """The blocks arrive ``extent`` at a time, in one buffer, which goes to ``keep`` and then to
    the waiters. ``release`` comes last."""

    def __init__(
        self,
        version: Version,
        indices: range,
        block_size: int,
        extent: int,
        spare: SpareBuffers,
        keep: Callable[[int, Block], None],
        release: Callable[["Run"], None],
    ) -> None:
        self.indices = indices
        self.wanted = True
        """Cleared to skip a run that has not started. Whoever still waits on it claims anew."""
        self.done = False
        self._version = version
        self._block_size = block_size
        self._extent = extent
        self._spare = spare
        self._keep = keep
        self._release = release
        self._blocks: list[Block] = []
        self._error: Exception | None = None
        self._progress = threading.Condition()
        self._generation = process.generation
        self._task = Task(self._work)

    def start(self) -> None:
        """Fetches in the background. Otherwise the first waiter does it."""
        self._task.start()

    def block(self, index: int) -> Block | None:
        """Waits for a block. None if this run will not bring it, through no fault of the store."""
        at = index - self.indices.start
        if at >= len(self._blocks) and self._generation == process.generation:
            self.wanted = True
            self._task.run()
            with self._progress:
                while at >= len(self._blocks) and not self.done:
                    self._progress.wait()
            if at >= len(self._blocks) and self._error is not None:
                raise self._error
        return self._blocks[at] if at < len(self._blocks) else None

    def _work(self) -> None:
        try:
            if self.wanted:
                for data in self._download():
                    self._keep(self.indices.start + len(self._blocks), data)
                    blocks = cut(data, self._block_size)
                    with self._progress:
                        self._blocks += blocks
                        self._progress.notify_all()
        except Exception as error:
            self._error = error
        finally:
            self._release(self)
            with self._progress:
                self.done = True
                self._progress.notify_all()

    def _download(self) -> Iterator[Block]:
        version, step = self._version, self._block_size
        start, end = self.indices.start * step, self.indices.stop * step
        end = end if version.size is None else min(end, version.size)
        with contextlib.closing(version.fetch(start, end - start)) as body:
            for offset in range(start, end, step * self._extent):
                data = self._read(body, due := min(step * self._extent, end - offset))
                if len(data) < due and version.size is not None:
                    raise ended_early(offset + len(data), version.size)
                yield data

    def _read(self, body: Body, size: int) -> Block:
        if size != SIZE:
            return read_up_to(body, size)
        view = self._spare.take()
        return view[: fill(body, view)].toreadonly()


def fill(body: Body, view: memoryview) -> int:
    """The count, which is short only if the body ends."""
    done = 0
    while done < len(view) and (count := read_into(body, view[done:])):
        stopping.check()
        done += count
    return done


def cut(data: Block, size: int) -> list[Block]:
    """The blocks of a buffer, which share its memory."""
    if len(data) <= size:
        return [data]
    view = memoryview(data)
    return [view[at : at + size] for at in range(0, len(data), size)]


def ended_early(at: int, size: int) -> DataLossError:
    return DataLossError(f"the backend's data ended at byte {at} of {size}")
