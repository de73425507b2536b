"""An `s3://` URL and its `storage_options`, checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self
from urllib.parse import urlsplit

from shardkit.errors import UsageError
from shardkit.storage.retry import RETRY_OPTIONS
from shardkit.storage.secrets import without_secrets

_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]{0,254}", re.ASCII)
# How boto3, s3fs and pandas spell the same things.
_ALIASES = {
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
    "profile_name": "profile",
    "region_name": "region",
}


def split_url(url: str) -> tuple[str, str]:
    """Return the bucket, and the prefix, which is empty or ends in a slash."""
    bucket, _, prefix = url.partition("://")[2].partition("/")
    if ":" in bucket or "@" in bucket:
        raise UsageError(
            "An s3:// URL holds only a bucket and a prefix. Give the server with --endpoint-url, "
            "and keys with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or a profile."
        )
    if not _BUCKET.fullmatch(bucket):
        raise UsageError(f"{without_secrets(url)} names no bucket, expected s3://BUCKET/PREFIX.")
    prefix = prefix.strip("/")
    if prefix and {"", ".", ".."} & set(prefix.split("/")):
        raise UsageError(f"{url} has an empty part or one of dots, which stores read differently.")
    return bucket, prefix and prefix + "/"


@dataclass(frozen=True, slots=True)
class S3Settings:
    """What is None comes from the usual AWS variables and files."""

    endpoint_url: str | None = None
    profile: str | None = None
    region: str | None = None
    key: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    anon: bool = False
    verify: bool | str | None = None
    """Whether to check the server's certificate, or the file of authorities to check it with."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        given = {key: value for key, value in options.items() if key not in RETRY_OPTIONS}
        nested = given.pop("client_kwargs", None) or {}
        if not isinstance(nested, Mapping):
            raise UsageError("storage_options: client_kwargs must be a dict.")
        pairs = [*nested.items(), *given.items()]
        known = [entry.name for entry in fields(cls)]
        for key, _ in pairs:
            if _ALIASES.get(key, key) not in known:
                raise UsageError(
                    f"storage_options has the unknown key {key!r}. For s3:// it takes "
                    f"{', '.join([*known, *RETRY_OPTIONS])} and client_kwargs."
                )
        settings = cls(**{_ALIASES.get(k, k): value for k, value in pairs if value is not None})
        if bool(settings.key) != bool(settings.secret):
            raise UsageError("storage_options has only one of key and secret. Give both.")
        if settings.endpoint_url is not None:
            _check_endpoint(str(settings.endpoint_url))
        return settings


def _check_endpoint(endpoint: str) -> None:
    try:
        parts = urlsplit(endpoint)
        fits = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        fits = False
    if not fits or "@" in endpoint:
        raise UsageError(
            f"The endpoint URL is {without_secrets(endpoint)!r}, expected http:// or https://, "
            "a host, and perhaps a port."
        )
