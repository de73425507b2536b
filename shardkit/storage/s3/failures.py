"""From botocore's exceptions to ours: which are transient, and advice for the others."""

from http.client import HTTPException

import urllib3.exceptions
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from shardkit.errors import ShardkitError, StorageError
from shardkit.storage.retry import TransientError, transient_status
from shardkit.storage.secrets import without_secrets
from shardkit.storage.store import MissingObjectError
from shardkit.threads import Abandoned

FAILURES = (
    boto.BotoCoreError,
    boto.ClientError,
    ResponseParserError,
    urllib3.exceptions.HTTPError,
    HTTPException,
    OSError,
    ValueError,  # botocore's, for a number or a date in a reply that is garbled.
)
_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "InvalidToken", "TokenRefreshRequired"}
RENEWABLE_CODES = {*_EXPIRED_CODES, "InvalidAccessKeyId"}  # MinIO's word for an expired key.
STALE_UPLOAD_CODES = {"NoSuchUpload", "InvalidPart", "InvalidPartOrder", "MalformedXML"}

_LINK_FAILURES = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)
_CREDENTIAL_FETCH_FAILURES = (boto.CredentialRetrievalError, boto.MetadataRetrievalError)
# Parts of codes, since S3, KMS and STS each have their own spellings.
_THROTTLED_SIGNS = ("SlowDown", "Throttl", "TooManyRequests", "RequestLimitExceeded")
_TRANSIENT_CODES = {
    "BadDigest",
    "IDPCommunicationError",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "RequestTimeout",
    "XAmzContentSHA256Mismatch",
}
_CHECK_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or your AWS profile."
_CHECK_REGION = "Set AWS_DEFAULT_REGION to the bucket's region, and check the endpoint."
_CHECK_URL = "Check the URL and the endpoint."
_NEXT_STEPS = {
    **dict.fromkeys(_EXPIRED_CODES, "The credentials have expired or are invalid. Renew them."),
    **dict.fromkeys(STALE_UPLOAD_CODES, "The store no longer holds the parts that were sent."),
    "AuthorizationHeaderMalformed": _CHECK_REGION,
    "EntityTooLarge": "Choose a smaller --part-size.",
    "EntityTooSmall": "Choose a larger --part-size.",
    "InvalidAccessKeyId": _CHECK_KEYS,
    "InvalidBucketName": "Check the bucket's name.",
    "InvalidObjectState": "The object is archived. Restore it first.",
    "NoSuchBucket": "The bucket does not exist. Check its name and the endpoint, or create it.",
    "PermanentRedirect": _CHECK_REGION,
    "RequestTimeTooSkewed": "Set this machine's clock.",
    "SignatureDoesNotMatch": _CHECK_KEYS,
}
_DENIED = (
    "Access is denied. Check the credentials and their permissions for this bucket; "
    "without s3:ListBucket, a name that does not exist gets this answer too. "
    "Some buckets need the storage option requester_pays or sse."
)


class RefusedError(StorageError):
    """The store answered with a permanent error."""

    code = ""
    status = 0


def translate_error(error: Exception, what: str, endpoint: str) -> Exception:
    """Return our exception for one of `FAILURES`. It quotes no URL, which could be signed."""
    if isinstance(error, ShardkitError):
        return error
    if isinstance(error, boto.ClientError):
        return _from_error_reply(error, what, endpoint)
    if isinstance(error, boto.BotoCoreError):
        cause = error.kwargs.get("error")
        if isinstance(cause, ShardkitError | Abandoned):  # Raised by the body that was being sent.
            return cause
        if isinstance(cause, ValueError) and "header" in str(cause):
            return StorageError(f"{what}: an AWS key or token holds a line break. Remove it.")
        if isinstance(error, boto.SSLError) and _is_permanent_tls_failure(str(cause)):
            return StorageError(
                f"{what}: no secure connection to {endpoint}: {without_secrets(str(cause))}. Check "
                "that it speaks HTTPS; name a private authority's certificate in AWS_CA_BUNDLE."
            )
        if isinstance(error, _CREDENTIAL_FETCH_FAILURES):
            advice = "Check your AWS settings."
            return TransientError(_problem(error), unreachable=True, advice=advice)
        if not isinstance(error, _LINK_FAILURES):
            return _from_bad_settings(error, what)
    return _from_link_failure(error, endpoint)


def _from_link_failure(error: Exception, endpoint: str) -> TransientError:
    if isinstance(error, boto.ProxyConnectionError):
        return TransientError(f"cannot connect to the proxy for {endpoint}", unreachable=True)
    if isinstance(error, boto.EndpointConnectionError | boto.ConnectTimeoutError):
        return TransientError(f"cannot connect to {endpoint}", unreachable=True)
    if isinstance(error, boto.ReadTimeoutError | urllib3.exceptions.TimeoutError | TimeoutError):
        # A link that is too full looks the same, and fewer requests at once would mend that.
        return TransientError(f"the request to {endpoint} timed out", throttled=True)
    if isinstance(error, ResponseParserError | ValueError):
        return TransientError(f"the reply from {endpoint} is not S3's", unreachable=True)
    return TransientError(f"the connection to {endpoint} broke")


def _is_permanent_tls_failure(reason: str) -> bool:
    signs = ("certificate", "wrong_version", "record layer failure", "no such file")
    return any(sign in reason.lower() for sign in signs)


def _from_bad_settings(error: boto.BotoCoreError, what: str) -> Exception:
    if isinstance(error, boto.NoCredentialsError):
        return StorageError(
            f"{what}: no AWS credentials were found. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public bucket, pass --anon, or "
            "storage_options={'anon': True}."
        )
    return StorageError(f"{what}: {_problem(error)}. Check your AWS settings.")


def _problem(error: boto.BotoCoreError) -> str:
    return without_secrets(str(error)).strip().rstrip(".")


def _from_error_reply(error: boto.ClientError, what: str, endpoint: str) -> Exception:
    reply = error.response.get("ResponseMetadata", {})
    status = reply.get("HTTPStatusCode", 0)
    code = error.response.get("Error", {}).get("Code") or str(status)
    problem = f"{endpoint} answered {status}" + ("" if code.isdigit() else f" {code}")
    if code == "NoSuchKey" or (status == 404 and code not in _NEXT_STEPS):
        return MissingObjectError(f"{what} does not exist.")
    # The code decides first: an error inside a 200 reaches us as status 500, whatever it is.
    if code not in _NEXT_STEPS and code != "AccessDenied":
        retry_after = reply.get("HTTPHeaders", {}).get("retry-after")
        as_status = 503 if any(sign in code for sign in _THROTTLED_SIGNS) else status
        transient = transient_status(as_status, retry_after, problem)
        if transient or code in _TRANSIENT_CODES:
            return transient or TransientError(problem)
    message = without_secrets(error.response.get("Error", {}).get("Message") or "")[:600]
    said = f"It said {message!r}. " if message else ""
    is_denied = status in (401, 403) or code == "AccessDenied"
    advice = _NEXT_STEPS.get(code) or said + (_DENIED if is_denied else _CHECK_URL)
    refused = RefusedError(f"{what}: {problem}. {advice}")
    refused.code, refused.status = code, status
    return refused
