"""The one spelling of a checkpoint's URI."""

import re

from tfvfs._system import split_uri

_CHECKPOINT_FILE = r"\.(index|meta|data-[\d?*]+-of-[\d?*]+)(\.tempstate\d+|\.tmp\w+)?\Z"


def one_slash_before_name(uri: str) -> str:
    """``run//ckpt-1`` as ``run/ckpt-1``, for a URI with a scheme.

    An object store keeps the doubled slash of a key, yet takes ``run//`` for the folder ``run``.
    A checkpoint under such a name would lie outside the folder that it is resumed from.
    """
    scheme, path = split_uri(uri)
    folder, _, name = uri.rpartition("/")
    if scheme == "file" or not path.rpartition("/")[0].strip("/"):
        return uri
    return f"{folder.rstrip('/')}/{name}"


def as_saved(uri: str) -> str:
    """The URI at which a save puts this file, if it is one of a checkpoint's."""
    return one_slash_before_name(uri) if re.search(_CHECKPOINT_FILE, uri) else uri
