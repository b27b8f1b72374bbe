"""S3's requests and replies as values, which both transports carry."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote

from tfvfs.filesystems import Body
from tfvfs.status import InvalidArgumentError, UnavailableError

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

ON_A_BUCKET = ("list_objects_v2", "list_object_versions", "delete_objects")
_ACCESS_POINT = re.compile(r"arn:(?:[^:/]*:){4}(?:outpost[:/][^:/]+[:/])?accesspoint[:/][^:/]+")


def one_part_bucket(path: str) -> str:
    """An access point's ARN stands for a bucket. Its slashes give way to colons, as ARNs allow."""
    found = _ACCESS_POINT.match(path)
    return found[0].replace("/", ":") + path[found.end() :] if found else path


def split(path: str) -> tuple[str, str]:
    """The bucket, as S3 spells it, and the key."""
    bucket, _, key = path.partition("/")
    if not bucket:
        raise InvalidArgumentError("no bucket is named; write s3://bucket/key")
    if bucket.startswith("arn:"):
        *start, resource = bucket.split(":", 5)
        bucket = ":".join([*start, resource.replace(":", "/")])
    return bucket, key


def copy_source(path: str, signature: str | None) -> dict[str, str]:
    """The headers that name one version of an object as the source of a copy."""
    bucket, key = split(path)
    name = f"{bucket}/object/{key}" if bucket.startswith("arn:") else f"{bucket}/{key}"
    condition = {"x-amz-copy-source-if-match": signature} if signature else {}
    return {"x-amz-copy-source": quote(name, safe="/~"), **condition}


def signature_of(etag: str | None) -> str | None:
    """In one spelling: some servers leave out the quotes in some of their replies."""
    return (etag if etag.endswith('"') else f'"{etag}"') if etag else None


@dataclass(frozen=True, slots=True)
class Request:
    operation: str
    """botocore's name for it, which also stands in the metrics."""
    path: str
    headers: Mapping[str, str] = field(default_factory=dict)
    """By name in lower case."""
    query: Mapping[str, str | None] = field(default_factory=dict)
    payload: Sequence[memoryview] = ()

    def query_text(self) -> str:
        """With its question mark, if there is any."""
        pairs = [
            name if value is None else f"{name}={quote(value, safe='~')}"
            for name, value in self.query.items()
        ]
        return "?" + "&".join(pairs) if pairs else ""


@dataclass(slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    """By name in lower case."""
    content: bytes = b""
    body: Body | None = None
    """In place of ``content``, for the bytes of an object. The caller closes it."""

    @property
    def etag(self) -> str | None:
        return signature_of(self.headers.get("etag"))

    @property
    def length(self) -> int | None:
        text = self.headers.get("content-length", "")
        return int(text) if text.isdecimal() and "transfer-encoding" not in self.headers else None

    def close(self) -> None:
        if self.body is not None:
            self.body.close()

    def document(self) -> "Element":
        """The content as XML, with no namespace in its tags. An empty one is an empty element."""
        from xml.etree import ElementTree

        if not (content := self.content.strip()):
            return ElementTree.Element("")
        with contextlib.suppress(SyntaxError, LookupError, ValueError):
            root = ElementTree.fromstring(content)
            for element in root.iter() if root.tag.startswith("{") else ():
                element.tag = element.tag.rpartition("}")[2]
            return root
        raise UnavailableError("the server's reply is cut short, or is not XML")


def xml_payload(name: str, content: str) -> list[memoryview]:
    space = "http://s3.amazonaws.com/doc/2006-03-01/"
    return [memoryview(f'<{name} xmlns="{space}">{content}</{name}>'.encode())]


def xml_text(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
