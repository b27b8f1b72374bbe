"""A role's credentials, handed on to a forked child, so that it need not ask for them again."""

import contextlib
import datetime
import os
from typing import Any

from tfvfs.filesystems import DriverContext


def aws_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("AWS_")}


def _in_hand(credentials: Any) -> dict[str, str]:
    """botocore has no public way to the expiry, nor one to the keys that takes no lock."""
    keys = credentials._frozen_credentials
    expiry = credentials._expiry_time.isoformat()
    return {**keys._asdict(), "expiry_time": expiry}


class Inherited:
    """Stands for botocore's chain of providers. The parent's own object would renew itself on the
    parent's connections, under a lock that one of its threads may have held."""

    def __init__(self, credentials: Any, profile: str | None) -> None:
        self._keys, self._method, self._profile = _in_hand(credentials), credentials.method, profile

    @classmethod
    def of(cls, credentials: Any, profile: str | None) -> "Inherited | None":
        if hasattr(credentials, "refresh_needed"):
            with contextlib.suppress(AttributeError):
                return cls(credentials, profile)
            DriverContext.logger().info("a forked child has to look up its credentials again")
        return None

    def load_credentials(self) -> Any:
        from botocore.credentials import RefreshableCredentials

        return RefreshableCredentials.create_from_metadata(self._keys, self._look_up, self._method)

    def _look_up(self) -> dict[str, str]:
        import botocore.session
        from botocore.exceptions import CredentialRetrievalError

        found = botocore.session.Session(profile=self._profile).get_credentials()
        if found is None:  # That is how botocore reports an instance's service that is busy.
            raise CredentialRetrievalError(provider=self._method, error_msg="it is unavailable")
        keys = found.get_frozen_credentials()._asdict()
        if hasattr(found, "refresh_needed"):
            return _in_hand(found)
        later = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
        return {**keys, "expiry_time": later.isoformat()}
