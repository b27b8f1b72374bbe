"""What S3 has beyond files: an object's attributes, presigned URLs, and the list of buckets."""

import base64
import re
from collections.abc import Mapping

from tfvfs.filesystems._drivers.s3.client import Client
from tfvfs.filesystems._drivers.s3.errors import field, not_s3
from tfvfs.filesystems._drivers.s3.messages import Request
from tfvfs.status import InvalidArgumentError

_HEADERS = {
    **{f"content-{n}": f"content-{n}" for n in ("type", "encoding", "language", "disposition")},
    "cache-control": "cache-control",
    "storage-class": "x-amz-storage-class",
}
_META, _OWN = "meta-", "meta-tfvfs-write-id"
_TOKEN = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")


def attribute_headers(attributes: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    for given, value in attributes.items():
        is_meta = (name := given.lower()).startswith(_META) and _TOKEN.fullmatch(name[len(_META) :])
        if not (is_meta or name in _HEADERS):
            known = ", ".join(_HEADERS)
            raise InvalidArgumentError(
                f"{given!r} is no attribute; there are {known} and meta-NAME"
            )
        if not isinstance(value, str) or not (is_meta or (value.isascii() and value.isprintable())):
            raise InvalidArgumentError(f"the attribute {name} takes plain text, not {value!r}")
        if not (value.isascii() and value.isprintable() and value == value.strip()):
            value = f"=?UTF-8?B?{base64.b64encode(value.encode()).decode()}?="  # As S3 itself does.
        headers[f"x-amz-{name}" if is_meta else _HEADERS[name]] = value
    return headers


def attributes_in(headers: Mapping[str, str]) -> dict[str, str]:
    from email.header import decode_header, make_header

    found = {name: headers[header] for name, header in _HEADERS.items() if header in headers}
    for header, value in headers.items():
        if (name := header.removeprefix("x-amz-")).startswith(_META) and name != _OWN:
            found[name] = str(make_header(decode_header(value))) if "=?UTF-8?" in value else value
    if headers.get("x-amz-version-id", "null") != "null":
        found["version-id"] = headers["x-amz-version-id"]
    return found


def bucket_names(client: Client) -> list[str]:
    names, query = list[str](), dict[str, str | None]()
    while True:
        page = client.send(Request("list_buckets", "", query=query)).document()
        if page.find("Buckets") is None:
            raise not_s3()
        names += (field(bucket, "Name") for bucket in page.iter("Bucket"))
        token = page.findtext("ContinuationToken")
        if not token or token == query.get("continuation-token"):
            return names
        query = {"continuation-token": token}
