"""One multipart upload: its parts in flight, in bounded memory."""

import collections
import functools
from collections.abc import Callable
from typing import Any

from tfvfs.filesystems._s3.client import Client, split
from tfvfs.filesystems._s3.errors import reply_of
from tfvfs.filesystems._tasks import Task
from tfvfs.status import ResourceExhaustedError, StatusError

MIN_PART = 5 << 20
MAX_PART = 5 << 30
MAX_PARTS = 10_000
_PARTS_AT_ONCE = 12
_BYTES_AT_ONCE = 96 << 20

Retry = Callable[[Callable[[], Any]], Any]


class MultipartUpload:
    def __init__(self, client: Client, retry: Retry, path: str, attributes: dict[str, Any]) -> None:
        self._client = client
        self._retry = retry
        create = functools.partial(client.call, "create_multipart_upload", **split(path))
        # A task, so that an interrupt cannot lose the id of an upload that has to be aborted.
        self._creation: Task[dict[str, str]] = Task(
            lambda: {**split(path), "UploadId": retry(lambda: create(**attributes))["UploadId"]}
        )
        self._in_flight: collections.deque[tuple[Task[str], int]] = collections.deque()
        self._etags: list[str] = []
        self.count = 0

    @property
    def _name(self) -> dict[str, str]:
        return self._creation.result()

    def send(self, pieces: list[memoryview]) -> None:
        def upload(number: int) -> str:
            send = functools.partial(self._client.upload, "upload_part", pieces, PartNumber=number)
            return str(self._retry(lambda: send(**self._name))["ETag"])

        self._add(upload, sum(map(len, pieces)))

    def copy(self, source: str, signature: str | None, start: int, end: int) -> None:
        """Adds a range of an object as a part, without downloading it."""
        parameters = {"CopySource": split(source), "CopySourceRange": f"bytes={start}-{end - 1}"}
        if signature:
            parameters["CopySourceIfMatch"] = signature

        def copy(number: int) -> str:
            call = functools.partial(self._client.call, "upload_part_copy", PartNumber=number)
            return str(
                self._retry(lambda: call(**parameters, **self._name))["CopyPartResult"]["ETag"]
            )

        self._add(copy, 0)

    def _add(self, make: Callable[[int], str], size: int) -> None:
        if self.count == MAX_PARTS:
            raise ResourceExhaustedError(
                f"S3 allows {MAX_PARTS} parts in an object; raise the option part_size"
            )
        if not self.count:
            self._creation.start().result(patience=0.2)
        flight = self._in_flight
        while flight and (
            flight[0][0].done()
            or len(flight) >= _PARTS_AT_ONCE
            or (len(flight) > 1 and size + sum(held for _, held in flight) > _BYTES_AT_ONCE)
        ):
            self._collect_oldest()
        self.count += 1
        flight.append((Task(functools.partial(make, self.count)), size))
        flight[-1][0].start()

    def _collect_oldest(self) -> None:
        self._etags.append(self._in_flight[0][0].result(patience=0.2))
        self._in_flight.popleft()

    def wait(self) -> None:
        while self._in_flight:
            self._collect_oldest()

    def complete(self, conditions: dict[str, str]) -> Any:
        parts = [{"PartNumber": n, "ETag": etag} for n, etag in enumerate(self._etags, 1)]
        return self._client.call(
            "complete_multipart_upload",
            MultipartUpload={"Parts": parts},
            **self._name,
            **conditions,
        )

    def abort(self) -> None:
        # A part that lands after the abort would stay, and be billed.
        for task, _ in self._in_flight:
            task.cancel()
        for task, _ in self._in_flight:
            task.settle()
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
