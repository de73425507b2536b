"""Requests that the server refuses if they arrive late.

A signature in the headers is good for 15 minutes. One in the query says for how long it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from botocore import UNSIGNED

_seconds: ContextVar[int | None] = ContextVar("seconds", default=None)


@contextmanager
def expiring_in(seconds: float | None) -> Iterator[None]:
    """Give this thread's requests a lifetime, or with None the usual signature."""
    token = _seconds.set(None if seconds is None else max(1, int(seconds)))
    try:
        yield
    finally:
        _seconds.reset(token)


def allow_expiry(api: Any) -> None:
    """Make a boto3 client follow `expiring_in`."""
    api.meta.events.register_first("choose-signer.s3", _skip_header_signature)
    api.meta.events.register_last("before-sign.s3", _sign_query)


def _skip_header_signature(**_: object) -> object:
    return UNSIGNED if _seconds.get() else None


def _sign_query(request: Any, request_signer: Any, region_name: str, **_: object) -> None:
    if (seconds := _seconds.get()) and request_signer.signature_version is not UNSIGNED:
        region = request.context.get("signing", {}).get("region", region_name)
        signer = request_signer.get_auth_instance("s3", region, "s3v4-query", expires=seconds)
        body, request.data = request.data, b""  # The signer would move a body into the query.
        signer.add_auth(request)
        request.data = body
