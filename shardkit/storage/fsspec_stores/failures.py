"""From the exceptions of many libraries to ours."""

import re
from collections.abc import Iterator
from typing import Any

from shardkit.errors import StorageError
from shardkit.storage.conditions import ConditionFailedError
from shardkit.storage.retry import TransientError, transient_status
from shardkit.storage.secrets import without_secrets
from shardkit.storage.store import MissingObjectError

# By the name of a base class, since none of these libraries need be installed: Python's own,
# aiohttp, requests, httpx, Azure's, Google's and Alibaba's.
_UNREACHABLE = {
    *("ConnectionRefusedError", "gaierror", "ClientConnectorError", "ConnectionTimeoutError"),
    *("ConnectError", "ConnectTimeout"),
}
_TIMED_OUT = {"TimeoutError", "Timeout", "TimeoutException"}
_LINK_BROKE = {
    *("ConnectionError", "EOFError", "error_temp", "ClientConnectionError", "ClientPayloadError"),
    *("ChunkedEncodingError", "TransportError", "RequestError", "IncompleteReadError"),
    *("ServiceRequestError", "ServiceResponseError"),
}
_MOST_QUOTED_CHARACTERS = 400


class HttpStatusError(Exception):
    """An HTTP reply that reports a failure."""

    def __init__(self, status: int, headers: Any, reason: str) -> None:
        super().__init__(f"the server answered {status} {reason}")
        self.status = status
        self.headers = headers


class RangePastEndError(StorageError):
    """A range starts after the last byte."""


class DamagedWriteError(StorageError):
    """The store did not get the bytes that were sent, so the file must be written again."""


def translate_error(error: BaseException, what: str) -> Exception:
    """Return our exception for a library's. Its causes count too: many become a missing file."""
    causes = list(_causes(error))
    for cause in causes:
        if transient := _as_transient(cause, causes):
            return transient
    answer = next((cause for cause in causes if status_of(cause)), error)
    status = status_of(answer)
    is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
    if status in (404, 410) or (is_missing and status not in (401, 403)):
        return MissingObjectError(f"{what} does not exist.")
    if status == 412:
        return ConditionFailedError(f"{what} was changed by another writer.")
    if status == 416:
        return RangePastEndError(what)
    if isinstance(error, NotImplementedError):
        return StorageError(f"{what}: this kind of store cannot be written to or listed.")
    return StorageError(f"{what}: {_problem(answer)}. Check the URL and your access to it.")


def status_of(error: BaseException) -> int:
    """Return the HTTP status that an exception reports, or 0."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status
    return 0


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _as_transient(error: BaseException, causes: list[BaseException]) -> TransientError | None:
    if status := status_of(error):
        return transient_status(status, _retry_after(error), _problem(error))
    says_so = getattr(error, "retryable", False)  # Google's, when a token cannot be renewed.
    if says_so or _is_any(error, _UNREACHABLE | _TIMED_OUT | _LINK_BROKE):
        if any(_is_any(cause, _UNREACHABLE) for cause in causes):
            return TransientError(_problem(error), unreachable=True)
        if any(_is_any(cause, _TIMED_OUT) for cause in causes):
            return TransientError("the request timed out", throttled=True)
        # FTP's 421 is its answer to too many connections.
        return TransientError(_problem(error), throttled=str(error).startswith("421"))
    return None


def _retry_after(error: BaseException) -> str | None:
    headers: Any = getattr(getattr(error, "response", error), "headers", None) or {}
    # The Hugging Face Hub says when an exhausted quota returns: `RateLimit: "api";r=0;t=55`.
    quota = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))
    return headers.get("Retry-After") or (quota[1] if quota else None)


def _is_any(error: BaseException, class_names: set[str]) -> bool:
    return any(kind.__name__ in class_names for kind in type(error).__mro__)


def _problem(error: BaseException) -> str:
    # Azure's client adds the whole reply, which says the same again.
    text = " ".join(without_secrets(str(error)).partition("\nContent: ")[0].split())
    return text[:_MOST_QUOTED_CHARACTERS].rstrip(".") or type(error).__name__
