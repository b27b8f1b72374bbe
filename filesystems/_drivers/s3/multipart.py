"""One multipart upload: its parts in flight, in bounded memory."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any

from tfvfs._system import Task, process, settle_all, stopping, try_later
from tfvfs.filesystems._drivers.s3.client import Client, split
from tfvfs.filesystems._drivers.s3.errors import field, reply_of
from tfvfs.status import (
    InvalidArgumentError,
    ResourceExhaustedError,
    StatusError,
    UnavailableError,
    UnimplementedError,
)

MIN_PART = 5 << 20
MAX_PART = 5 << 30
MAX_PARTS = 10_000
_FEWEST_PARTS = 1000  # Scaleway allows no more.
_PARTS_AT_ONCE = 12
_BYTES_AT_ONCE = 96 << 20
_POOL_SECONDS = 0.2
_SETTLING_SECONDS = 3

Retry = Callable[[Callable[[], Any]], Any]


class MultipartUpload:
    def __init__(self, client: Client, retry: Retry, path: str, attributes: dict[str, Any]) -> None:
        self._client = client
        self._retry = retry
        create = functools.partial(client.call, "create_multipart_upload", **split(path))
        # A task, so that an interrupt cannot lose the id of an upload that has to be aborted.
        self._stop = stopping.Stop()
        self._creation: Task[dict[str, str]] = Task(
            lambda: {
                **split(path),
                "UploadId": field(retry(lambda: create(**attributes)), "UploadId"),
            },
            self._stop,
        )
        self._path, self._generation, self._over = path, process.generation, False
        process.at_exit(self, MultipartUpload._at_exit)
        self._in_flight: dict[int, tuple[Task[str], int]] = {}
        self._ending: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._etags: dict[int, str] = {}
        self.count = 0

    @property
    def _name(self) -> dict[str, str]:
        return self._creation.result()

    def send(self, pieces: list[memoryview]) -> None:
        def upload(number: int) -> str:
            try:
                etag = self._client.upload("upload_part", pieces, PartNumber=number, **self._name)
            except InvalidArgumentError as error:
                if number <= _FEWEST_PARTS:
                    raise
                raise ResourceExhaustedError(
                    f"part {number:,} was refused: {error.message}. Some services allow only "
                    f"{_FEWEST_PARTS:,} parts; set the option part_size to a thousandth of the "
                    "file's size, or more"
                ) from error.__cause__
            if not etag:
                raise UnavailableError("the server's reply does not confirm the part")
            return etag

        self._add(lambda number: self._retry(lambda: upload(number)), sum(map(len, pieces)))

    def copy(self, source: str, signature: str | None, start: int, end: int) -> None:
        """Adds a range of an object as a part, without downloading it."""
        parameters = {"CopySource": split(source), "CopySourceRange": f"bytes={start}-{end - 1}"}
        if signature:
            parameters["CopySourceIfMatch"] = signature

        def copy(number: int) -> str:
            call = functools.partial(self._client.call, "upload_part_copy", PartNumber=number)
            reply = self._retry(lambda: call(**parameters, **self._name))
            if not (etag := reply.get("CopyPartResult", {}).get("ETag")):
                raise UnimplementedError(
                    "the server does not copy parts"
                )  # rclone answers in this way.
            return str(etag)

        self._add(copy, 0)

    def _add(self, make: Callable[[int], str], size: int) -> None:
        if self.count == MAX_PARTS:
            raise ResourceExhaustedError(
                f"S3 allows {MAX_PARTS} parts in an object; raise the option part_size"
            )
        if not self.count:
            self._creation.start().result(_POOL_SECONDS)
        while not self._ending.empty() or not self._has_room(size):
            self._collect(self._next_to_end())
        self.count += 1
        task = Task(functools.partial(_announcing, make, self.count, self._ending), self._stop)
        self._in_flight[self.count] = task, size
        task.start()

    def _has_room(self, size: int) -> bool:
        sizes = [held for _, held in self._in_flight.values()]
        return len(sizes) < 2 or (
            len(sizes) < _PARTS_AT_ONCE and size + sum(sizes) <= _BYTES_AT_ONCE
        )

    def _next_to_end(self) -> int:
        """Whichever part ends first, so that a slow one holds up no other."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self._ending.get(timeout=_POOL_SECONDS)
            number, (oldest, _) = next(iter(self._in_flight.items()))
            stopping.check()
            oldest.run()  # Run it here if no pool thread has.
            if oldest.done():
                return number

    def _collect(self, number: int) -> None:
        if number in self._in_flight:
            self._etags[number] = self._in_flight[number][0].result(_POOL_SECONDS)
            del self._in_flight[number]

    def wait(self) -> None:
        for number in list(self._in_flight):
            self._collect(number)

    def complete(self, conditions: dict[str, str]) -> Any:
        parts = [{"PartNumber": n, "ETag": self._etags[n]} for n in range(1, self.count + 1)]
        reply = self._client.call(
            "complete_multipart_upload",
            MultipartUpload={"Parts": parts},
            **self._name,
            **conditions,
        )
        self._over = True
        return reply

    def abort(self) -> None:
        wait = stopping.GRACE if self._stop.requested else _SETTLING_SECONDS
        self._stop.request()
        parts = [task for task, _ in list(self._in_flight.values())]
        settled = settle_all(parts, wait)
        self._discard()
        self._over = True
        if not settled:  # A part that lands after the abort would stay, and be billed.
            try_later(f"a part of {self._path}", lambda: self._discard_after(parts))

    def _discard_after(self, parts: list[Task[str]]) -> None:
        # At exit there is no later, and the end of the process cuts the parts off.
        if not settle_all(parts, stopping.GRACE) and threading.main_thread().is_alive():
            raise UnavailableError("it is still on its way")
        self._discard()

    def _at_exit(self) -> None:
        """A thread that was asked to stop may be stuck in a read, and never get to its abort."""
        if self._stop.requested and not self._over and self._generation == process.generation:
            with contextlib.suppress(StatusError):
                self._discard()

    def _discard(self) -> None:
        self._creation.settle()
        try:
            name = self._name
        except StatusError:  # It was never created.
            return
        try:
            self._client.call("abort_multipart_upload", **name)
        except StatusError as error:
            if reply_of(error)[0] != 404:
                raise


def _announcing(make: Callable[[int], str], number: int, ending: queue.SimpleQueue[int]) -> str:
    try:
        return make(number)
    finally:
        ending.put(number)
