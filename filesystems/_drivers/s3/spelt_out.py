"""Settings that leave botocore nothing to find out: an endpoint and keys, and nothing besides.

Importing botocore and building its client take most of a new process's time. With any profile,
configuration file, proxy or other variable, or in a program that has botocore already, it decides.
"""

import dataclasses
import importlib.util
import os
import re
import sys

from tfvfs.filesystems._drivers.s3.options import S3Options

_ENDPOINT = re.compile(r"https?://(?!.*amazonaws\.com)[a-z0-9.-]+(:\d+)?/?")
_FILES = {
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
}
_UNDERSTOOD = {
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CA_BUNDLE"),
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
    *("AWS_EC2_METADATA_DISABLED", *_FILES),
}


def spelt_out(options: S3Options) -> S3Options | None:
    """The options with the variables filled in, or None if botocore has to be asked."""
    if "botocore" in sys.modules or options.profile or not _is_all_understood():
        return None
    if options.addressing_style not in (None, "path") or options.verify_ssl is False:
        return None
    names = (field.name for field in dataclasses.fields(S3Options))
    found, get = S3Options(**{name: getattr(options, name) for name in names}), os.environ.get
    found.endpoint_url = found.endpoint_url or get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL")
    found.region = found.region or get("AWS_REGION") or get("AWS_DEFAULT_REGION") or "us-east-1"
    if not (found.access_key_id or found.secret_access_key):
        found.access_key_id = get("AWS_ACCESS_KEY_ID")
        found.secret_access_key = get("AWS_SECRET_ACCESS_KEY")
        found.session_token = get("AWS_SESSION_TOKEN") or None
    if not (found.anonymous or (found.access_key_id and found.secret_access_key)):
        return None
    if not (
        _ENDPOINT.fullmatch(found.endpoint_url or "") and re.fullmatch(r"[a-z0-9-]+", found.region)
    ):
        return None
    if "fips" in found.region or found.region == "aws-global":
        return None
    found.ca_bundle = found.ca_bundle or get("AWS_CA_BUNDLE") or get("REQUESTS_CA_BUNDLE")
    if not found.ca_bundle and importlib.util.find_spec("certifi"):
        found.ca_bundle = importlib.import_module("certifi").where()
    return found if found.ca_bundle or str(found.endpoint_url).startswith("http:") else None


def _is_all_understood() -> bool:
    for name in os.environ:
        is_a_proxy = name.lower().endswith("_proxy") and name.lower() != "no_proxy"
        if is_a_proxy or (name.startswith(("AWS_", "S3_")) and name not in _UNDERSTOOD):
            return False
    for variable, default in _FILES.items():
        path = os.path.expanduser(os.path.expandvars(os.environ.get(variable, default)))
        if os.path.isfile(path) and os.path.getsize(path):
            return False
    return sys.platform == "linux"  # Elsewhere the system has proxies of its own.
