"""Finding a version of an object that has been replaced or deleted, in a bucket that keeps them."""

from urllib.parse import unquote_plus

from tfvfs.filesystems._drivers.s3.client import Client
from tfvfs.filesystems._drivers.s3.errors import field
from tfvfs.filesystems._drivers.s3.messages import Request, signature_of, split
from tfvfs.status import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)


def version_id(client: Client, path: str, signature: str) -> str | None:
    """None if the bucket does not have it, or does not let us know."""
    key = split(path)[1]
    query = {"versions": "", "prefix": key, "max-keys": "200", "encoding-type": "url"}
    while True:
        try:
            page = client.send(Request("list_object_versions", path, query=query)).document()
        except (InvalidArgumentError, NotFoundError, PermissionDeniedError, UnimplementedError):
            return None
        decode = unquote_plus if page.findtext("EncodingType") == "url" else str
        for item in page.findall("Version"):
            is_ours = decode(field(item, "Key")) == key
            if is_ours and signature_of(item.findtext("ETag")) == signature:
                return item.findtext("VersionId")
        after = page.findtext("NextVersionIdMarker")
        is_stuck = not after or after == query.get("version-id-marker")
        if is_stuck or decode(page.findtext("NextKeyMarker", "")) != key:
            return None
        query = query | {"key-marker": key, "version-id-marker": str(after)}
