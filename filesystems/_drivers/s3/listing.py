"""One page of a bucket's keys."""

from urllib.parse import unquote_plus

from tfvfs.filesystems import Entry, Page
from tfvfs.filesystems._drivers.s3.client import Client
from tfvfs.filesystems._drivers.s3.download import statistics
from tfvfs.filesystems._drivers.s3.errors import field, not_s3, reply_of
from tfvfs.filesystems._drivers.s3.messages import Request, signature_of, split
from tfvfs.status import DataLossError, NotFoundError


def list_keys(
    client: Client, folder: str, prefix: str, flat: bool, token: object, limit: int, after: str = ""
) -> Page:
    """As ``ObjectStoreDriver.list_objects``."""
    start = split(folder)[1]
    query = {"list-type": "2", "prefix": start + prefix, "max-keys": str(limit)}
    if not flat:
        query["delimiter"] = "/"
    if token:
        query["continuation-token"] = str(token)
    if after:
        query["start-after"] = start + after
    query["encoding-type"] = "url"
    try:
        page = client.send(Request("list_objects_v2", folder, query=query)).document()
    except NotFoundError as error:
        if not reply_of(error)[1].startswith("NoSuch"):
            raise not_s3() from error.__cause__
        raise
    if page.find("IsTruncated") is None and page.find("Name") is None:
        raise not_s3()
    following = None
    if page.findtext("IsTruncated", "").strip().lower() == "true":
        following = page.findtext("NextContinuationToken")
        if not following or following == token:
            raise DataLossError("the server cut a listing short and gave no way to go on")
    decode = unquote_plus if page.findtext("EncodingType") == "url" else str
    entries = [
        Entry(decode(field(item, "Prefix"))[len(start) :])
        for item in page.findall("CommonPrefixes")
    ]
    constant = client.etags.count_constant()
    for item in page.findall("Contents"):
        size, etag, stat = item.findtext("Size", ""), signature_of(item.findtext("ETag")), None
        if etag and size.isdecimal():
            stat = statistics(client, etag, item.findtext("LastModified"), int(size))
        entries.append(Entry(decode(field(item, "Key"))[len(start) :], stat=stat))
    if client.etags.count_constant() != constant:  # Earlier entries may have that ETag.
        return list_keys(client, folder, prefix, flat, token, limit, after)
    return Page(entries, following)
