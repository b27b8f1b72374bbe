"""``fs.transaction``: files that wait for the end of the block."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from fsspec.transaction import Transaction as FsspecTransaction

from tfvfs._system import paths, redact
from tfvfs.plugins._fsspec_view.files import ViewWriter
from tfvfs.status import FailedPreconditionError

T = TypeVar("T")

_open = ContextVar[tuple["Transaction", ...]]("transactions", default=())


class Transaction(FsspecTransaction):  # type: ignore[misc]
    fs: Any
    files: Any

    def __init__(self, fs: Any, **options: Any) -> None:
        super().__init__(fs, **options)
        self._owner, self._has_a_block = os.getpid(), False
        self._targets: set[str] = set()
        self._sources: set[str] = set()

    def __enter__(self) -> Any:
        if self._has_a_block:
            refuse_to_nest(self.fs)
        self._has_a_block = True
        if not self.fs._intrans:  # Or start_transaction has begun it.
            self.start()
        return self

    def start(self) -> None:
        super().start()
        _open.set((*(one for one in _open.get() if one.fs), self))

    def add(self, file: ViewWriter, target: str) -> None:
        self.files.append(file)
        self._targets.add(self._place(target))

    def note_source(self, uri: str) -> None:
        self._sources.add(self._place(uri))

    def refuse_to_read(self, uri: str) -> None:
        if self._place(uri) in self._targets:
            raise _too_early(uri)

    def refuse_to_remove(self, uri: str) -> None:
        """A delete or a move takes effect at once, and no rollback would undo it."""
        place = self._place(uri)
        if any(one.startswith(place) for one in self._targets | self._sources):
            raise _too_early(uri)

    def _place(self, uri: str) -> str:
        return paths.join(self.fs.env.canonical_uri(uri), "")

    def complete(self, commit: bool = True) -> None:
        """A file whose own block has raised is not published, and holds back no other."""
        self.files = type(self.files)(file for file in self.files if not file.is_given_up)
        super().complete(commit)

    def takes_in(self, view: Any) -> bool:
        is_alike = self.fs and (self.fs.protocol, self.fs.env) == (view.protocol, view.env)
        return bool(is_alike) and self._owner == os.getpid()


def _too_early(uri: str) -> FailedPreconditionError:
    cause = "is part of a transaction, whose files appear only at its end; do this after the block"
    return FailedPreconditionError(f"{redact(uri)} {cause}", filename=redact(uri))


def refuse_to_nest(view: Any) -> None:
    """fsspec would forget the files of the first."""
    if view._intrans:
        raise FailedPreconditionError("this filesystem is in a transaction already; end that first")


def joined_by(view: Any) -> Transaction | None:
    """fsspec shares one filesystem among callers with the same options, so ``to_csv`` takes part
    in their transaction. We make one for each caller, and share only the transaction."""
    if view._intrans:
        own: Transaction = view.transaction
        return own
    return next((one for one in reversed(_open.get()) if one.takes_in(view)), None)


def carried(call: Callable[[Any], T]) -> Callable[[Any], T]:
    """The call, for another thread to make in the transactions of this one."""
    ours = _open.get()

    def inside(argument: Any) -> T:
        token = _open.set(ours)
        try:
            return call(argument)
        finally:
            _open.reset(token)

    return inside
