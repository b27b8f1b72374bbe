"""What a server does with a condition on a write. Some ignore it, and some refuse it."""

import contextlib
import dataclasses
import math
import os
import threading
import time
from collections.abc import Callable

from tfvfs.filesystems import Condition, DriverContext
from tfvfs.filesystems._drivers.s3.client import Client
from tfvfs.filesystems._drivers.s3.errors import reply_of
from tfvfs.filesystems._drivers.s3.messages import Request
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnimplementedError,
)

_SECONDS_AFTER_DENIAL = 60
_NO_SUCH_ETAG = f'"{"0" * 32}"'


@dataclasses.dataclass(frozen=True, order=True)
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
        self._known = _STATED.get(client.options.conditions)
        self._assumed = Support(minds_deletion=False)
        """What goes for a role that may not probe."""
        self._denied_at: dict[str, float] = {}
        self._refused_in_parts = False
        self.after_fork()
        if self._known is not None:
            learnt(self._known)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def find_out(self, path: str, retry: Callable[[Callable[[], Support]], Support]) -> None:
        """Call it before a conditional write of ``path``."""
        bucket = path.partition("/")[0]
        with self._lock:
            due = time.monotonic() > self._denied_at.get(bucket, -math.inf) + _SECONDS_AFTER_DENIAL
            if self._known is None and self._client.is_amazon():
                self._known = Support()
            elif self._known is None and due:
                try:
                    found = retry(self._new_probe(path))
                    if not (found.if_absent and found.if_match):
                        # So it also looks if the object is deleted meanwhile, with its folder.
                        found = max(found, retry(self._new_probe(path)))
                except PermissionDeniedError as error:
                    self._denied_at[bucket] = time.monotonic()
                    DriverContext.logger().info(
                        "conditions are sent, though the probe is denied: %s", error
                    )
                else:
                    self._known = found
                    self._tell(found)
        if self._client.options.conditions == "required":
            if self._known is None:
                raise FailedPreconditionError(
                    "the option conditions is required, and this role may not write and delete an "
                    "object to test them; if the server honours them, set it to honoured"
                )
            self.demand(self._known)

    def headers(self, condition: Condition, in_parts: bool) -> dict[str, str]:
        """The request's headers. There are none for a condition that the server lacks."""
        support = NONE if in_parts and self._refused_in_parts else self._known or self._assumed
        if condition.if_absent and support.if_absent:
            return {"if-none-match": "*"}
        if condition.if_match and support.if_match:
            etag = condition.if_match
            return {"if-match": etag if support.quoted else etag.strip('"')}
        return {}

    def is_kept(self, condition: Condition, ignoring_deletion: bool = False) -> bool:
        """Whether the server is known to see to it on a PUT."""
        if (known := self._known) is None:
            return False
        if condition.if_absent:
            return known.if_absent
        return known.if_match and (known.minds_deletion or ignoring_deletion)

    def try_unquoted(self) -> bool:
        """After a false refusal of If-Match: whether there is another spelling to try."""
        if self._known is not None or not self._assumed.quoted:
            return False
        self._assumed = dataclasses.replace(self._assumed, quoted=False)
        return True

    def withdraw(self, in_parts: bool) -> None:
        """The server has refused a write with a condition, and taken it without."""
        with self._lock:
            told = self._refused_in_parts or self._known == NONE
            self._refused_in_parts = True
            self._known = self._known if in_parts else NONE
            if not told:
                self._tell(NONE)

    def demand(self, support: Support) -> None:
        if self._client.options.conditions == "required" and (lacking := self._lacking(support)):
            raise FailedPreconditionError(f"{lacking}, and the option conditions is required")

    def _lacking(self, support: Support) -> str:
        kept = {"If-None-Match": support.if_absent, "If-Match": support.if_match}
        names = [name for name, is_kept in kept.items() if not is_kept]
        endpoint = self._client.endpoint()
        return f"{endpoint} does not honour {' or '.join(names)} on a write" if names else ""

    def _tell(self, support: Support) -> None:
        self._learnt(support)
        lacking = self._lacking(support)
        if lacking and self._client.options.conditions != "required":
            DriverContext.logger().info(
                "%s, so writers take turns, at a few requests more", lacking
            )

    def _new_probe(self, path: str) -> Callable[[], Support]:
        """All its tries use one name, so that each removes what the last one has left."""
        name = f"{path.rpartition('/')[0]}/.tfvfs-{os.urandom(8).hex()}.probe"
        return lambda: self._probe(name)

    def _probe(self, probe: str) -> Support:
        """Tries each condition on a small object beside the file, where the role may write."""
        etag = ""

        def put(header: str = "", value: str = "") -> int:
            nonlocal etag
            condition = {header: value} if header else {}
            try:
                request = Request("put_object", probe, condition, payload=[memoryview(b"probe")])
                etag = self._client.upload(request) or ""
            except StatusError as error:
                answered = isinstance(error, InvalidArgumentError | UnimplementedError)
                if not (condition and (answered or reply_of(error)[0] in (404, 412))):
                    raise
                return reply_of(error)[0]
            return 200

        def delete() -> None:
            with contextlib.suppress(NotFoundError):
                self._client.send(Request("delete_object", probe))

        delete()  # A role that may not delete would leave the object behind.
        try:
            if minds := put("if-match", _NO_SUCH_ETAG) != 200:
                put()
            if_absent = put("if-none-match", "*") == 412
            if put("if-match", _NO_SUCH_ETAG) != 412:
                return Support(if_absent, False)
            if put("if-match", etag) == 200:
                return Support(if_absent, True, True, minds)
            return Support(if_absent, put("if-match", etag.strip('"')) == 200, False, minds)
        finally:
            with DriverContext.shielded():
                delete()
