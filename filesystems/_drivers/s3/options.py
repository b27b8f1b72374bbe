"""The S3 scheme's options, and the botocore client that they describe."""

import contextlib
import datetime
import email.utils
import functools
import os
import threading
import weakref
from dataclasses import dataclass
from typing import Any, Literal

from tfvfs._system import TRUTH, logger
from tfvfs.filesystems._drivers.s3.signing import content_md5

_CONNECT_TIMEOUT = 4.0  # With the retry budget of 10 s, a dead endpoint fails within 15 s.
_CONNECTIONS = 64


@dataclass(kw_only=True, eq=False, repr=False)
class S3Options:
    """What is left as None comes from the standard AWS environment variables and files."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    anonymous: bool = False
    addressing_style: Literal["auto", "path", "virtual"] | None = None
    ca_bundle: str | None = None
    verify_ssl: bool | None = None
    requester_pays: bool = False
    server_side_encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = None
    sse_kms_key_id: str | None = None
    part_size: int = 8 << 20
    equal_parts: bool = False
    timeout: float = 20.0
    native: bool = True


def _is_on(variable: str) -> bool:
    return TRUTH.get(os.environ.get(variable, "").lower(), True)


def _endpoint(options: S3Options) -> str | None:
    """Ours, else AWS's variables (which botocore reads), else tensorflow-io's."""
    environ = os.environ
    if (
        options.endpoint_url
        or environ.get("AWS_ENDPOINT_URL_S3")
        or environ.get("AWS_ENDPOINT_URL")
    ):
        return options.endpoint_url
    endpoint = environ.get("S3_ENDPOINT")
    if not endpoint or "://" in endpoint:
        return endpoint or None
    return f"{'https' if _is_on('S3_USE_HTTPS') else 'http'}://{endpoint}"


def _verification(options: S3Options) -> bool | str | None:
    verify = options.verify_ssl
    if verify is None:
        verify = bool(options.ca_bundle) or _is_on("S3_VERIFY_SSL")
    return options.ca_bundle if verify else False


def create_client(options: S3Options) -> tuple[Any, Any]:
    """The client, and the credentials that it signs with."""
    import botocore.config
    import botocore.credentials
    import botocore.session

    s3: dict[str, Any] = {"payload_signing_enabled": True}
    if options.addressing_style:
        s3["addressing_style"] = options.addressing_style
    settings: dict[str, Any] = {
        "retries": {"total_max_attempts": 1, "mode": "standard"},
        "connect_timeout": min(options.timeout, _CONNECT_TIMEOUT),
        "read_timeout": options.timeout,
        "max_pool_connections": _CONNECTIONS,
        "tcp_keepalive": True,
        # botocore would build its own, long one twice for each request.
        "user_agent": f"tfvfs botocore/{botocore.__version__}",
        "s3": s3,
    }
    if options.anonymous:
        settings["signature_version"] = botocore.UNSIGNED
    # Newer botocore adds checksum trailers by default, which many S3 services refuse or store.
    for name in ("request_checksum_calculation", "response_checksum_validation"):
        if name in botocore.config.Config.OPTION_DEFAULTS:
            settings[name] = "when_required"
    session = botocore.session.Session(profile=options.profile)
    session.get_component("response_parser_factory").set_parser_defaults(
        timestamp_parser=parse_timestamp
    )
    client = session.create_client(
        "s3",
        region_name=options.region or os.environ.get("AWS_REGION") or None,
        endpoint_url=_endpoint(options),
        verify=_verification(options),
        aws_access_key_id=options.access_key_id,
        aws_secret_access_key=options.secret_access_key,
        aws_session_token=options.session_token,
        config=botocore.config.Config(**settings),
    )
    client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
    client.meta.events.register("before-sign.s3", _send_body_at_once)
    client.meta.events.register_first("before-parse.s3.ListObjectsV2", _parse_keys)
    _parse_ca_bundle_once(client)
    if options.anonymous:
        return client, None
    if options.access_key_id is None:
        return client, session.get_credentials()
    keys = options.access_key_id, options.secret_access_key, options.session_token
    return client, botocore.credentials.Credentials(*keys)


def have_changed(options: S3Options, credentials: Any) -> bool:
    """Whether a new look through AWS's chain finds other credentials than these."""
    import botocore.session

    found = botocore.session.Session(profile=options.profile).get_credentials()
    if found is None or credentials is None or hasattr(found, "refresh_needed"):
        return found is not None
    return bool(found.get_frozen_credentials() != credentials.get_frozen_credentials())


@functools.lru_cache(maxsize=4096)
def parse_timestamp(text: str) -> datetime.datetime:
    """botocore's general parser takes a fifth of a GET, and most of a listing."""
    try:
        if text[:1].isdigit():
            return datetime.datetime.fromisoformat(text)
        return email.utils.parsedate_to_datetime(text)
    except (ValueError, TypeError):
        import botocore.utils

        parsed: datetime.datetime = botocore.utils.parse_timestamp(text)
        return parsed


def _parse_keys(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    """Takes the keys out of a listing, over which botocore's general parser is ten times slower.
    Whatever is unusual is left to botocore."""
    from xml.etree import ElementTree

    with contextlib.suppress(SyntaxError, ValueError, KeyError, TypeError):
        root = ElementTree.fromstring(response_dict["body"])
        space = root.tag.removesuffix("ListBucketResult")
        contents, key, size, etag, time = (
            space + tag for tag in ("Contents", "Key", "Size", "ETag", "LastModified")
        )
        items = [
            {
                "Key": item.findtext(key, ""),
                "Size": int(item.findtext(size, "")),
                "ETag": item.findtext(etag),
                "LastModified": datetime.datetime.fromisoformat(item.findtext(time, "")),
            }
            for item in root.findall(contents)
        ]
        root[:] = [child for child in root if child.tag != contents]
        if items:
            response_dict["body"] = ElementTree.tostring(root)
            customized_response_dict["Contents"] = items


def _parse_ca_bundle_once(client: Any) -> None:
    """urllib3 loads the bundle into botocore's one SSLContext again for each connection."""
    try:
        context = client._endpoint.http_session._manager.connection_pool_kw["ssl_context"]
        load, owner = type(context).load_verify_locations, weakref.ref(context)
    except (AttributeError, KeyError):
        logger().info("this botocore hides its SSLContext, so each connection parses the CA bundle")
        return
    lock, loaded = threading.RLock(), set()

    def load_once(*where: Any, **named: Any) -> None:
        with lock:
            if (key := (*where, *named.items())) not in loaded:
                load(owner(), *where, **named)
                loaded.add(key)

    context.load_verify_locations = load_once


def _send_body_at_once(request: Any, **_: Any) -> None:
    """Asking for a "100 Continue" costs each upload a round trip."""
    del request.headers["Expect"]


def _add_md5(request: Any, **_: Any) -> None:
    """Services other than AWS still demand this header on a bulk delete."""
    if "Content-MD5" not in request.headers:
        request.headers["Content-MD5"] = content_md5([request.body])
