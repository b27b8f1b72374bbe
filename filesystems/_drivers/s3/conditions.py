"""What a server does with a condition on a write. Some ignore it, and some refuse it."""

import contextlib
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from tfvfs._system import logger, paths, stopping
from tfvfs.filesystems._driver import Condition
from tfvfs.filesystems._drivers.s3.client import Client, split
from tfvfs.filesystems._drivers.s3.errors import reply_of
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnimplementedError,
)

_NO_SUCH_ETAG = f'"{"0" * 32}"'


@dataclass(frozen=True)
class Support:
    if_absent: bool = True
    if_match: bool = True
    quoted: bool = True
    """Ceph takes an ETag in If-Match only without its quotes."""
    minds_deletion: bool = True
    """MinIO lets If-Match pass where there is no object."""


NONE = Support(False, False)
_STATED = {"honoured": Support(), "unquoted": Support(quoted=False), "ignored": NONE}


def is_refusal(error: StatusError) -> bool:
    """Whether the server has answered that it does not take such a request at all."""
    return reply_of(error)[0] == 501 or reply_of(error)[1] == "NotImplemented"


class Conditions:
    """Threads may share it. ``learnt`` is told what the server supports, once that is known."""

    def __init__(self, client: Client, learnt: Callable[[Support], None]) -> None:
        self._client, self._learnt = client, learnt
        self._support = _STATED.get(client.options.conditions)
        self.after_fork()
        if self._support is not None:
            learnt(self._support)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def find_out(self, path: str, retry: Callable[[Callable[[], Support]], Support]) -> None:
        """Call it before a conditional write of ``path``."""
        with self._lock:
            if self._support is None:
                amazon = self._client.is_amazon()
                self._settle(Support() if amazon else retry(lambda: self._probe(path)))
        self._demand()

    def headers(self, condition: Condition) -> dict[str, str]:
        """The request's parameters. There are none for a condition that the server lacks."""
        support = self._support or Support()
        if condition.if_absent and support.if_absent:
            return {"IfNoneMatch": "*"}
        if condition.if_match and support.if_match:
            etag = condition.if_match
            return {"IfMatch": etag if support.quoted else etag.strip('"')}
        return {}

    def is_kept(self, condition: Condition) -> bool:
        """Whether the server alone sees to it."""
        minds = (self._support or Support()).minds_deletion
        return bool(self.headers(condition)) and (condition.if_absent or minds)

    def withdraw(self) -> None:
        """The server has refused a condition that it was believed to take."""
        with self._lock:
            if self._support != NONE:
                self._settle(NONE)
        self._demand()

    def _lacking(self) -> str:
        support = self._support or Support()
        names = ["If-None-Match"] * (not support.if_absent) + ["If-Match"] * (not support.if_match)
        return f"{self._client.endpoint()} does not honour {' or '.join(names)}" if names else ""

    def _settle(self, support: Support) -> None:
        self._support = support
        self._learnt(support)
        if self._lacking() and self._client.options.conditions != "required":
            logger().warning(
                "%s on a write. One writer for each file is safe. If several race, more than one "
                'may win mode "x", and appends or checkpoints may be lost. Set the option '
                "conditions to ignored to accept that, or to required to refuse such writes.",
                self._lacking(),
            )

    def _demand(self) -> None:
        if self._client.options.conditions == "required" and self._lacking():
            raise FailedPreconditionError(
                f"{self._lacking()} on a write, and the option conditions is required"
            )

    def _probe(self, path: str) -> Support:
        """Tries each condition on a small object beside the file, where the role may write."""
        name = split(paths.join(path.rpartition("/")[0], f".tfvfs-{os.urandom(8).hex()}.probe"))
        etag = ""

        def put(**condition: str) -> int:
            nonlocal etag
            try:
                body = [memoryview(b"probe")]
                etag = self._client.upload("put_object", body, **name, **condition) or ""
            except StatusError as error:
                answered = isinstance(error, InvalidArgumentError | UnimplementedError)
                if not (condition and (answered or reply_of(error)[0] in (404, 412))):
                    raise
                return reply_of(error)[0]
            return 200

        def delete() -> None:
            with contextlib.suppress(NotFoundError):
                self._client.call("delete_object", **name)

        try:
            delete()  # A role that may not delete would leave the object behind.
            try:
                if minds := put(IfMatch=_NO_SUCH_ETAG) != 200:
                    put()
                if_absent = put(IfNoneMatch="*") == 412
                if put(IfMatch=_NO_SUCH_ETAG) != 412:
                    return Support(if_absent, False)
                if put(IfMatch=etag) == 200:
                    return Support(if_absent, True, True, minds)
                return Support(if_absent, put(IfMatch=etag.strip('"')) == 200, False, minds)
            finally:
                with stopping.under(None):
                    delete()
        except PermissionDeniedError as error:
            logger().info(
                "the server is taken to honour conditions, for want of a probe: %s", error
            )
            return Support()
