"""Sorts a backend's exception by its cause, whatever it was wrapped in.

Classes are matched by name, so that no backend's package has to be imported.
"""

import re
from collections.abc import Iterator

from tfvfs.filesystems._drivers.statuses import status_code
from tfvfs.status import Code, StatusError, UnimplementedError, builtin_code, error_class

_CLASSES = {
    name: code
    for code, names in {
        Code.FAILED_PRECONDITION: "SSLCertVerificationError BadHostKeyException TooManyRedirects",
        Code.INVALID_ARGUMENT: "InvalidURL",
        Code.UNAUTHENTICATED: "AuthenticationException ClientAuthenticationError RefreshError "
        "DefaultCredentialsError NoCredentialsError",
        Code.DEADLINE_EXCEEDED: "TimeoutError Timeout TimeoutException ReadTimeoutError "
        "ServiceRequestTimeoutError ServiceResponseTimeoutError",
        Code.UNAVAILABLE: "ConnectionError ClientConnectionError ClientPayloadError gaierror "
        "ChunkedEncodingError IncompleteRead IncompleteReadError EOFError "
        "ServiceRequestError ServiceResponseError TransportError NoValidConnectionsError "
        "SSHException error_temp",
    }.items()
    for name in names.split()
}

_PACKAGES = {
    "abfs": "adlfs",
    "abfss": "adlfs",
    "az": "adlfs",
    "gcs": "gcsfs",
    "gs": "gcsfs",
    "http": "aiohttp requests",
    "https": "aiohttp requests",
    "oci": "ocifs",
    "smb": "smbprotocol",
    "dropbox": "dropboxdrivefs",
    "webdav": "webdav4",
}


def reply_error(status: int, detail: str) -> StatusError:
    return error_class(status_code(status))(f"the server answered {status} {detail}".rstrip())


def classify(error: BaseException) -> Code | None:
    """The code of the first exception in the chain that shows a transport's or a server's verdict.

    That outranks the outermost class: backends raise FileNotFoundError for a dead server.
    """
    chain = list(_causes(error))
    if any(getattr(link, "retryable", None) is True for link in chain):
        return Code.UNAVAILABLE  # Google's token server has failed, which gcsfs reports as a 401.
    for link in chain:
        if code := _verdict(link):
            return code
    codes = [code for code in map(builtin_code, chain) if code]
    return next((code for code in codes if code is not Code.NOT_FOUND), builtin_code(error))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Only causes that were stated: a context may be whatever the caller was handling."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _verdict(error: BaseException) -> Code | None:
    if isinstance(error, StatusError):
        return error.code
    names = {cls.__name__ for cls in type(error).__mro__}
    if "error_perm" in names:
        return _ftp_code(str(error))
    for holder in (error, getattr(error, "response", None)):
        for attribute in ("status_code", "status", "code"):
            status = getattr(holder, attribute, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status_code(status)
    return next((code for name, code in _CLASSES.items() if name in names), None)


def _ftp_code(reply: str) -> Code:
    """FTP has one number, 550, for missing and for denied; only its words tell them apart."""
    if re.search("permission|privilege|denied|not allowed|not permitted", reply, re.IGNORECASE):
        return Code.PERMISSION_DENIED
    if re.search("no such|not found|n.t (exist|find|be listed)|not a dir", reply, re.IGNORECASE):
        return Code.NOT_FOUND
    codes = {"530": Code.UNAUTHENTICATED, "552": Code.RESOURCE_EXHAUSTED}
    codes |= dict.fromkeys(("500", "502", "504"), Code.UNIMPLEMENTED)
    return codes.get(reply[:3], Code.FAILED_PRECONDITION)


def missing_package(protocol: str, error: ImportError) -> UnimplementedError:
    modules = [link.name for link in _causes(error) if isinstance(link, ImportError) and link.name]
    package = _PACKAGES.get(protocol) or (modules[-1].partition(".")[0] if modules else None)
    advice = f"pip install {package}" if package else "install its fsspec backend"
    return UnimplementedError(f"{protocol}:// needs a package that is missing: {advice} ({error})")
