"""One try at a request that has a `Condition`."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from botocore.exceptions import ClientError

from shardkit.storage.conditions import Condition, ConditionFailedError
from shardkit.storage.retry import TransientError
from shardkit.storage.s3.expiry import expiring_in

Result = TypeVar("Result")

_UNSUPPORTED_CODES = {"501", "NotImplemented", "NotSupported", "InvalidArgument"}
_SIGNATURE_CODES = {
    "403",
    "AccessDenied",
    "AuthorizationQueryParametersError",
    "SignatureDoesNotMatch",
}


def send_if(condition: Condition, what: str, send: Callable[[Mapping[str, str]], Result]) -> Result:
    """Return `send(arguments)`, leaving out any part of the condition that the server rejects."""
    arguments = {"IfNoneMatch": "*"} if condition.absent else {}
    if condition.version:
        arguments["IfMatch"] = condition.version
    try:
        return _send_in_time(condition, lambda: send(arguments))
    except ClientError as error:
        code = _code(error)
        if code in ("412", "PreconditionFailed") or (code == "NoSuchKey" and condition.version):
            raise ConditionFailedError(f"{what} was changed by another writer.") from None
        if code == "ConditionalRequestConflict":
            raise TransientError("another request was writing the same object") from None
        if not (arguments and code in _UNSUPPORTED_CODES):
            raise
    return _send_in_time(condition, lambda: send({}))


def _send_in_time(condition: Condition, send: Callable[[], Result]) -> Result:
    seconds, began = condition.check(), time.monotonic()
    if seconds is None or condition.absent:  # A request that only creates can do no harm late.
        return send()
    try:
        with expiring_in(seconds):
            return send()
    except ClientError as error:
        if _code(error) not in _SIGNATURE_CODES:
            raise
        if time.monotonic() - began > seconds / 2:
            raise TransientError("the request expired on its way") from None
    # The bucket takes only signed headers, or this machine's clock is behind.
    condition.check()
    return send()


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
