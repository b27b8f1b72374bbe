"""One multipart upload: its parts in flight, in bounded memory."""

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

from tfvfs.filesystems import DriverContext, Task
from tfvfs.filesystems._drivers.s3.client import Client
from tfvfs.filesystems._drivers.s3.errors import field, reply_of
from tfvfs.filesystems._drivers.s3.messages import (
    Request,
    copy_source,
    signature_of,
    xml_payload,
    xml_text,
)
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
_MOMENT = 0.4

Retry = Callable[[Callable[[], Any]], Any]


class MultipartUpload:
    def __init__(
        self, client: Client, retry: Retry, path: str, attributes: Mapping[str, str]
    ) -> None:
        self._client = client
        self._retry = retry
        creation = Request("create_multipart_upload", path, attributes, {"uploads": None})
        self._tasks = DriverContext.task_group()
        # A task, so that an interrupt cannot lose the id of an upload that has to be aborted.
        self._creation = self._tasks.task(
            lambda: field(retry(lambda: client.send(creation).document()), "UploadId")
        )
        self._path, self._process, self._over = path, os.getpid(), False
        DriverContext.at_exit(self, MultipartUpload._at_exit)
        self._in_flight: dict[int, tuple[Task[str], int]] = {}
        self._ending = queue.Queue[int]()  # A SimpleQueue can miss its timeout.
        self._etags: dict[int, str] = {}
        self.count = 0

    def _query(self, number: int = 0) -> dict[str, str]:
        part = {"partNumber": str(number)} if number else {}
        return {**part, "uploadId": self._creation.result()}

    def send(self, pieces: list[memoryview]) -> None:
        def upload(number: int) -> str:
            try:
                etag = self._client.upload(
                    Request("upload_part", self._path, {}, self._query(number), pieces)
                )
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
        headers = copy_source(source, signature)
        headers["x-amz-copy-source-range"] = f"bytes={start}-{end - 1}"

        def copy(number: int) -> str:
            request = Request("upload_part_copy", self._path, headers, self._query(number))
            reply = self._retry(lambda: self._client.send(request).document())
            if not (etag := reply.findtext("ETag")):  # rclone answers in this way.
                raise UnimplementedError("the server does not copy parts")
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
        task = self._tasks.task(functools.partial(_announcing, make, self.count, self._ending))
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
            DriverContext.check_cancelled()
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

    def complete(self, conditions: Mapping[str, str]) -> str | None:
        """It gives the object's ETag."""
        parts = "".join(
            f"<Part><PartNumber>{n}</PartNumber><ETag>{xml_text(self._etags[n])}</ETag></Part>"
            for n in range(1, self.count + 1)
        )
        payload = xml_payload("CompleteMultipartUpload", parts)
        request = Request(
            "complete_multipart_upload", self._path, conditions, self._query(), payload
        )
        etag = self._client.send(request).document().findtext("ETag")
        self._over = True
        return signature_of(etag)

    def abort(self) -> None:
        parts = [task for task, _ in list(self._in_flight.values())]
        settled = self._tasks.cancel(parts, _SETTLING_SECONDS)
        self._discard()
        self._over = True
        if not settled:  # A part that lands after the abort would stay, and be billed.
            DriverContext.try_later(f"a part of {self._path}", lambda: self._discard_after(parts))

    def _discard_after(self, parts: list[Task[str]]) -> None:
        # At exit there is no later, and the end of the process cuts the parts off.
        if not self._tasks.cancel(parts, _MOMENT) and threading.main_thread().is_alive():
            raise UnavailableError("it is still on its way")
        self._discard()

    def _at_exit(self) -> None:
        """A thread that was asked to stop may be stuck in a read, and never get to its abort."""
        if self._tasks.is_cancelled and not self._over and self._process == os.getpid():
            with contextlib.suppress(StatusError):
                self._discard()

    def _discard(self) -> None:
        self._creation.settle()
        try:
            query = self._query()
        except StatusError:  # It was never created.
            return
        try:
            self._client.send(Request("abort_multipart_upload", self._path, query=query))
        except StatusError as error:
            if reply_of(error)[0] != 404:
                raise


def _announcing(make: Callable[[int], str], number: int, ending: queue.Queue[int]) -> str:
    try:
        return make(number)
    finally:
        ending.put(number)
