"""The status codes of S3's and botocore's errors."""

import contextlib
import copy
import http
import re
from typing import TYPE_CHECKING, Any

from tfvfs.filesystems._drivers.s3.messages import Request, Response
from tfvfs.filesystems._drivers.statuses import status_code
from tfvfs.status import Code, FailedPreconditionError, StatusError, UnavailableError, error_class

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_S3_CODES = {
    name: code
    for code, names in {
        Code.NOT_FOUND: "NoSuchKey NoSuchBucket NotFound",
        Code.UNAUTHENTICATED: (
            "InvalidAccessKeyId SignatureDoesNotMatch ExpiredToken ExpiredTokenException "
            "InvalidToken InvalidTokenId InvalidClientTokenId InvalidIdentityToken "
            "TokenRefreshRequired RequestTimeTooSkewed InvalidSecurity"
        ),
        Code.PERMISSION_DENIED: "AccessDenied AllAccessDisabled AccountProblem",
        Code.UNAVAILABLE: (
            "InternalError ServiceUnavailable SlowDown SlowDownRead SlowDownWrite Throttling "
            "ThrottlingException RequestLimitExceeded TooManyRequests RequestTimeout "
            "OperationAborted ConditionalRequestConflict IncompleteBody BadDigest "
            "XAmzContentSHA256Mismatch KMS.ThrottlingException"
        ),
        Code.ABORTED: "PreconditionFailed NoSuchUpload",
        Code.RESOURCE_EXHAUSTED: (
            "EntityTooLarge QuotaExceeded XMinioStorageFull XMinioAdminBucketQuotaExceeded"
        ),
        Code.FAILED_PRECONDITION: (
            "MethodNotAllowed 405 InvalidObjectState XMinioParentIsObject PermanentRedirect "
            "XMinioObjectExistsAsDirectory "
            "AuthorizationHeaderMalformed IllegalLocationConstraintException"
        ),
    }.items()
    for name in names.split()
}

# By class name, so that classifying imports nothing. The most specific class decides.
_CLIENT_CODES = {
    name: code
    for code, names in {
        Code.DEADLINE_EXCEEDED: "ReadTimeoutError TimeoutError",
        Code.UNAVAILABLE: (
            "ConnectionError ConnectTimeoutError HTTPClientError HTTPError HTTPException "
            "IncompleteReadError ResponseParserError"
        ),
        Code.UNAUTHENTICATED: (
            "NoCredentialsError PartialCredentialsError CredentialRetrievalError SSOError "
            "TokenRetrievalError NoAuthTokenError RefreshWithMFAUnsupportedError LoginError"
        ),
        Code.INVALID_ARGUMENT: (
            "ParamValidationError ProfileNotFound ConfigParseError InvalidConfigError "
            "InvalidRegionError EndpointResolutionError LocationParseError UnicodeError"
        ),
    }.items()
    for name in names.split()
}

_ERROR_DOCUMENT = re.compile(rb"\s*(<\?xml[^>]*>)?\s*<Error\b")
_BAD_CERTIFICATE = re.compile("CERTIFICATE_VERIFY_FAILED|hostname .* doesn't match|subjectAltName")
_BUSY = re.compile(r"response (429|5\d\d)|[Tt]imeout|[Cc]ould not connect|was closed|unavailable")
_NO_CREDENTIALS = (
    "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
    "AWS_PROFILE, or for a public bucket the option anonymous (TFVFS_S3_ANONYMOUS=true)"
)


def reply_error(name: str, message: str, status: int = 0) -> StatusError:
    """The error for a reply of the service."""
    code = _S3_CODES.get(name) or status_code(status)
    label = f"HTTP {status}" if name.isdigit() or not name else name
    return error_class(code)(f"{' '.join(message.split()).rstrip('.') or 'no message'} ({label})")


def refusal_in(response: Response) -> tuple[int, str, str]:
    """The HTTP status, S3's own code and its message. The status stands in for a missing code."""
    # A copy or the end of an upload can fail after the server has begun its reply with 200.
    status = 500 if response.status == 200 else response.status
    with contextlib.suppress(UnavailableError):
        error = response.document()
        if name := error.findtext("Code") or error.findtext("Error/Code"):
            return status, name, error.findtext(".//Message", "")
    phrases = {known.value: known.phrase for known in http.HTTPStatus}
    return status, str(status), phrases.get(status, "")


def raise_if_refused(request: Request, response: Response) -> None:
    """Programs look into the cause of an error, and expect botocore's, from either transport."""
    if response.status == 304 and request.operation == "get_object":
        return
    if response.status >= 300 or _ERROR_DOCUMENT.match(response.content):
        from botocore.exceptions import ClientError

        status, name, message = refusal_in(response)
        metadata = {"HTTPStatusCode": status, "HTTPHeaders": dict(response.headers)}
        answer = {"Error": {"Code": name, "Message": message}, "ResponseMetadata": metadata}
        raise ClientError(answer, request.operation)


def lacking(name: str) -> StatusError:
    return FailedPreconditionError(f"the server's reply has no {name}, which S3 always gives")


def field(element: "Element", name: str) -> str:
    if (text := element.findtext(name)) is None:
        raise lacking(name)
    return text


def not_s3() -> StatusError:
    cause = "the reply is not from an S3 service; check the endpoint, and any proxy before it"
    return error_class(Code.FAILED_PRECONDITION)(cause)


def reply_of(error: BaseException) -> tuple[int, str]:
    """The HTTP status and S3's own code behind an error; 0 and "" if there was no reply."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if not isinstance(response, dict):
        return 0, ""
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, response.get("Error", {}).get("Code") or ""


def translated(error: Any) -> StatusError:
    """A file that botocore misses, such as a token, is never taken for a missing object."""
    if isinstance(error, StatusError):
        return copy.copy(error)
    status, name = reply_of(error)
    if status:
        return reply_error(name, error.response.get("Error", {}).get("Message") or "", status)
    classes = [cls.__name__ for cls in type(error).__mro__]
    if "NoCredentialsError" in classes:
        return error_class(Code.UNAUTHENTICATED)(_NO_CREDENTIALS)
    code = next((_CLIENT_CODES[cls] for cls in classes if cls in _CLIENT_CODES), Code.UNKNOWN)
    if "SSLError" in classes and _BAD_CERTIFICATE.search(str(error)):
        code = Code.FAILED_PRECONDITION  # No retry will mend it.
    if "CredentialRetrievalError" in classes and _BUSY.search(str(error)):
        code = Code.UNAVAILABLE
    if code is Code.UNKNOWN and isinstance(error, ValueError):
        code = Code.INVALID_ARGUMENT
    return error_class(code)(" ".join(str(error).split()) or classes[0])
