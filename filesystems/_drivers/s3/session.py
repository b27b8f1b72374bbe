"""One set of credentials, with the two transports that sign with them."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from tfvfs.filesystems import DriverContext, Stragglers
from tfvfs.filesystems._drivers.s3 import native
from tfvfs.filesystems._drivers.s3.credentials import Inherited, aws_variables
from tfvfs.filesystems._drivers.s3.direct import DirectTransport
from tfvfs.filesystems._drivers.s3.options import S3Options, create_client
from tfvfs.filesystems._drivers.s3.spelt_out import spelt_out
from tfvfs.filesystems._drivers.s3.through_botocore import BotocoreTransport


class _Keys(NamedTuple):
    """Credentials that never change, as botocore's objects present them."""

    access_key: str | None
    secret_key: str | None
    token: str | None

    def get_frozen_credentials(self) -> "_Keys":
        return self


class Session:
    """botocore's client is built at once only if nothing else tells the endpoint and the keys. In a
    forked child, ``parent`` tells them, and the routes too."""

    def __init__(
        self,
        options: S3Options,
        count: Callable[[str], object],
        stragglers: Stragglers,
        parent: "Session | None",
    ) -> None:
        self._options, self._variables = options, aws_variables()
        self._lock = threading.RLock()
        self._botocore: BotocoreTransport | None = None
        self._provider: Inherited | None = None
        self.credentials: Any = None
        self.direct: DirectTransport | None = None
        if options.native and native.is_available():
            self.direct = DirectTransport(options, count, stragglers)
        if parent is not None and parent._variables == self._variables:
            self._inherit(parent)
        elif self.direct is not None and (known := spelt_out(options)):
            self._options, self.endpoint = known, str(known.endpoint_url)
            keys = _Keys(known.access_key_id, known.secret_access_key, known.session_token)
            self.credentials = self.direct.credentials = None if known.anonymous else keys
            self.direct.assume(self.endpoint, known.ca_bundle, str(known.region))
        else:
            self.botocore()

    def _inherit(self, parent: "Session") -> None:
        self._options, self.endpoint = parent._options, parent.endpoint
        self._provider = Inherited.of(parent.credentials, self._options.profile)
        is_a_role = hasattr(parent.credentials, "refresh_needed")
        if self.direct is None or parent.direct is None or (is_a_role and not self._provider):
            self.botocore()
            return
        self.credentials = (
            self._provider.load_credentials() if self._provider else parent.credentials
        )
        self.direct.credentials = self.credentials
        self.direct.inherit(parent.direct)

    def botocore(self) -> BotocoreTransport:
        if self._botocore is None:
            # Nor could a child finish an import that is under way.
            with self._lock, DriverContext.no_fork():
                if self._botocore is None:
                    client, self.credentials = create_client(self._options, self._provider)
                    self.endpoint = str(client.meta.endpoint_url)
                    if self.direct is not None:
                        self.direct.credentials = self.credentials
                        self.direct.learn_from(client)
                    self._botocore = BotocoreTransport(client)
        return self._botocore

    def close(self) -> None:
        for transport in (self._botocore, self.direct):
            if transport is not None:
                transport.close()
