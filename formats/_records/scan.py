"""Scan: the iterator over records or events, which no failure ends."""

import itertools
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

from tfvfs.formats._records.framing import Flaw
from tfvfs.formats._records.source import Source
from tfvfs.status import CancelledError, DataLossError, InvalidArgumentError, StatusError

T = TypeVar("T")


class Batches(Generic[T]):
    """What a Scan reads from. It keeps its place in its attributes, not in a generator."""

    def __init__(self, skip_damaged: bool) -> None:
        self._skip = skip_damaged
        self.skipped = 0

    def remaining(self) -> Iterator[list[T]]:
        """What has not been handed out yet. It is called again after the store has failed."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _meet(self, source: Source, flaw: Flaw) -> None:
        if not self._skip:
            raise source.data_loss(flaw)
        self.skipped += 1


class Scan(Iterator[T], Generic[T]):
    """An iterator over records or events. ``close`` ends it early.

    After a failure of the store, such as an outage, it goes on from the record where it stopped.
    After damage or Ctrl-C it raises at every further step.
    """

    def __init__(self, batches: Batches[T]) -> None:
        self._batches = batches
        self._refill = _Refill(batches)
        # A chain ends for good once its source raises, but it keeps a member that does. So its
        # members are by turns the refill, which may fail, and the batch that this has filled.
        # A loop then runs no Python code of ours for each record.
        members = itertools.cycle([self._refill, self._refill.batch])
        self._items = itertools.chain.from_iterable(
            itertools.compress(members, iter(self._refill.going.__len__, 0))
        )

    @property
    def skipped(self) -> int:
        """How many damaged records, or stretches of lost ones, were passed over so far."""
        return self._batches.skipped

    def __iter__(self) -> Iterator[T]:
        return self._items

    def __next__(self) -> T:
        return next(self._items)

    def close(self) -> None:
        self._refill.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Refill(Iterator[T]):
    """Yields nothing itself. Each step puts the next items in ``batch``."""

    def __init__(self, batches: Batches[T]) -> None:
        self.batch: list[T] = []
        self.going = [True]
        """Emptied at the end."""
        self._batches = batches
        self._remaining = batches.remaining()
        self._failure: Exception | None = None
        self._interrupted = CancelledError(
            "the scan was interrupted and lost its place; start anew"
        )

    def __next__(self) -> T:
        if self._failure is not None and self.going:
            raise self._failure
        # Ctrl-C can strike between taking a batch and storing it, so it has to be final.
        self._failure = self._interrupted
        try:
            batch = next(self._remaining, None) if self.going else None
        except Exception as error:
            final = isinstance(error, DataLossError | InvalidArgumentError)
            self._failure = None if isinstance(error, StatusError) and not final else error
            self._remaining = self._batches.remaining()
            raise
        if batch is None:
            self.close()
        self.batch[:] = batch or []
        self._failure = None
        raise StopIteration

    def close(self) -> None:
        self.going.clear()
        self.batch.clear()
        self._batches.close()
