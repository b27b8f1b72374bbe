"""fsspec's ``storage_options``, and s3fs's above all, as the options of a scheme."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfvfs.status import InvalidArgumentError

# These tune a client or its cache. None changes which bytes are read or written.
_TUNING = {
    *("use_listings_cache", "listings_expiry_time", "max_paths", "skip_instance_cache", "loop"),
    *(
        "asynchronous",
        "default_block_size",
        "default_fill_cache",
        "default_cache_type",
        "batch_size",
    ),
}
_S3_TUNING = {
    *("cache_regions", "max_concurrency", "local_expiry_check", "client_kwargs.api_version"),
    *("client_kwargs.trust_env", "client_kwargs.timeout", "client_kwargs.requote_redirect_url"),
    *(
        f"config_kwargs.{name}"
        for name in (
            *("retries", "max_pool_connections", "connect_timeout", "tcp_keepalive"),
            *("user_agent", "user_agent_extra", "user_agent_appid", "parameter_validation"),
            *("connector_args", "http_session_cls", "disable_request_compression"),
            *("request_checksum_calculation", "response_checksum_validation"),
        )
    ),
}
_S3_NAMES = {
    "anon": "anonymous",
    "key": "access_key_id",
    "username": "access_key_id",
    "secret": "secret_access_key",
    "password": "secret_access_key",
    "token": "session_token",
    "region_name": "region",
    "fixed_upload_size": "equal_parts",
    "client_kwargs.endpoint_url": "endpoint_url",
    "client_kwargs.region_name": "region",
    "client_kwargs.aws_access_key_id": "access_key_id",
    "client_kwargs.aws_secret_access_key": "secret_access_key",
    "client_kwargs.aws_session_token": "session_token",
    "config_kwargs.region_name": "region",
    "config_kwargs.read_timeout": "timeout",
    "config_kwargs.s3.addressing_style": "addressing_style",
    "s3_additional_kwargs.ServerSideEncryption": "server_side_encryption",
    "s3_additional_kwargs.SSEKMSKeyId": "sse_kms_key_id",
}
ATTRIBUTES = {
    **{
        f"Content{n}": f"content-{n.lower()}"
        for n in ("Type", "Encoding", "Language", "Disposition")
    },
    "CacheControl": "cache-control",
    "StorageClass": "storage-class",
}
_CALL_TUNING = {
    *("batch_size", "block_size", "blocksize", "cache_options", "cache_type", "chunksize"),
    *("fill_cache", "max_concurrency", "refresh", "size"),
}
# What we do in any case.
_S3_DEFAULTS = [
    ("config_kwargs.signature_version", "s3v4"),
    ("s3_additional_kwargs.ACL", "private"),
]


def _flattened(options: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if isinstance(value, Mapping) and start + name not in _S3_TUNING:
            yield from _flattened(value, f"{start}{name}.")
        else:
            yield start + name, value


def scheme_options(scheme: str, given: Mapping[str, Any]) -> dict[str, object]:
    """INVALID_ARGUMENT for one that would change the outcome, and that tfvfs cannot follow."""
    given = {name: value for name, value in given.items() if name not in _TUNING}
    if scheme != "s3":
        return given
    options: dict[str, object] = {}
    for name, value in _flattened(given):
        if value is None or name in _S3_TUNING or (name, value) in _S3_DEFAULTS:
            continue
        if name == "client_kwargs.verify":
            options["verify_ssl" if isinstance(value, bool) else "ca_bundle"] = value
        elif name.endswith("use_ssl"):  # As in botocore, an endpoint's own scheme wins over it.
            continue
        elif name == "session" or ("." in name and name not in _S3_NAMES):
            raise InvalidArgumentError(
                f"tfvfs serves s3:// here, and has nothing like s3fs's option {name}; drop it, "
                "or use s3fs.S3FileSystem itself for this call"
            )
        else:
            options[_S3_NAMES.get(name, name)] = value
    return options


def refuse_others(given: Mapping[str, Any], *taken: str) -> None:
    """For the arguments of one call, of which it acts on those that are ``taken``. s3fs lets a call
    name a version, or any parameter of S3's. None is dropped in silence."""
    for name, value in given.items():
        is_default = value in (None, False, "", {}) or (name.lower(), value) == ("acl", "private")
        if name in taken or name in _CALL_TUNING or is_default:
            continue
        raise InvalidArgumentError(
            f"tfvfs serves this call, and has nothing like its argument {name}; drop it, or "
            "use the store's own filesystem, such as s3fs.S3FileSystem, for this call"
        )


def take_attributes(given: dict[str, Any]) -> dict[str, str]:
    """Removes S3's parameters for a new object from the arguments, and gives them in our words."""
    if isinstance(given.get("s3_additional_kwargs"), Mapping):
        given.update(given.pop("s3_additional_kwargs"))
    found = {ours: value for name, ours in ATTRIBUTES.items() if (value := given.pop(name, None))}
    return found | {f"meta-{k}": v for k, v in (given.pop("Metadata", None) or {}).items()}
