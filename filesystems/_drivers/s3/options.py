"""The S3 scheme's options, and the botocore client that they describe."""

import functools
import os
from dataclasses import dataclass
from typing import Any, Literal

from tfvfs.filesystems import DriverContext
from tfvfs.filesystems._drivers.proxies import avoid_system_proxies
from tfvfs.filesystems._drivers.s3.adjustments import adjust

CONNECT_TIMEOUT = 4.0  # With the retry budget of 10 s, a dead endpoint fails within 15 s.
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
    sse_customer_key: str | None = None
    conditions: Literal["auto", "required", "honoured", "unquoted", "ignored"] = "auto"
    part_size: int = 8 << 20
    equal_parts: bool = False
    timeout: float = 20.0
    native: bool = True
    checksums: bool = True

    @property
    def connect_timeout(self) -> float:
        return min(self.timeout, CONNECT_TIMEOUT)


def _is_on(variable: str) -> bool:
    try:
        return bool(DriverContext.convert_option(bool, os.environ.get(variable, "")))
    except ValueError:
        return True


def _endpoint(options: S3Options, session: Any) -> str | None:
    """Ours, else that of AWS's variables and profiles (which botocore reads), else
    tensorflow-io's."""
    from botocore.configprovider import ConfiguredEndpointProvider

    endpoint = os.environ.get("S3_ENDPOINT")
    configs = session.full_config, session.get_scoped_config()
    if options.endpoint_url or ConfiguredEndpointProvider(*configs, "s3").provide():
        return options.endpoint_url
    if not endpoint or "://" in endpoint:
        return endpoint or None
    return f"{'https' if _is_on('S3_USE_HTTPS') else 'http'}://{endpoint}"


def _verification(options: S3Options) -> bool | str | None:
    verify = options.verify_ssl
    if verify is None:
        verify = bool(options.ca_bundle) or _is_on("S3_VERIFY_SSL")
    return options.ca_bundle if verify else False


def create_client(options: S3Options, provider: object = None) -> tuple[Any, Any]:
    """The client, and the credentials that it signs with. ``provider`` replaces AWS's chain."""
    import botocore.config
    import botocore.credentials
    import botocore.session

    avoid_system_proxies()
    s3: dict[str, Any] = {"payload_signing_enabled": True}
    if options.addressing_style:
        s3["addressing_style"] = options.addressing_style
    settings: dict[str, Any] = {
        "retries": {"total_max_attempts": 1, "mode": "standard"},
        "connect_timeout": options.connect_timeout,
        "read_timeout": options.timeout,
        "max_pool_connections": _CONNECTIONS,
        "tcp_keepalive": True,
        "parameter_validation": False,  # It is given only the bucket and the key.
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
    session.register_component("data_loader", _loader(session.get_config_variable("data_path")))
    if provider is not None:
        session.register_component("credential_provider", provider)
    # botocore's own parser of times takes a fifth of a GET.
    session.get_component("response_parser_factory").set_parser_defaults(
        timestamp_parser=_parse_timestamp
    )
    client = session.create_client(
        "s3",
        region_name=options.region or os.environ.get("AWS_REGION") or None,
        endpoint_url=_endpoint(options, session),
        verify=_verification(options),
        aws_access_key_id=options.access_key_id,
        aws_secret_access_key=options.secret_access_key,
        aws_session_token=options.session_token,
        config=botocore.config.Config(**settings),
    )
    adjust(client, options.timeout)
    if options.anonymous:
        return client, None
    if options.access_key_id is None:
        return client, session.get_credentials()
    keys = options.access_key_id, options.secret_access_key, options.session_token
    return client, botocore.credentials.Credentials(*keys)


@functools.cache
def _loader(search_path: str | None) -> Any:
    """Clients share botocore's descriptions of S3 and its regions, which are slow to parse."""
    import botocore.loaders

    return botocore.loaders.create_loader(search_path)


def have_changed(options: S3Options, credentials: Any) -> bool:
    """Whether a new look through AWS's chain finds other credentials than these."""
    import botocore.session

    found = botocore.session.Session(profile=options.profile).get_credentials()
    if found is None or credentials is None or hasattr(found, "refresh_needed"):
        return found is not None
    return found.get_frozen_credentials()[:3] != credentials.get_frozen_credentials()[:3]  # type: ignore[no-any-return]


def _parse_timestamp(text: str) -> object:
    """The expiry of a role's credentials comes this way too. We read S3's headers ourselves."""
    import botocore.utils

    return text if text.endswith("GMT") else botocore.utils.parse_timestamp(text)
