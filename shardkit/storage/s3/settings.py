"""An `s3://` URL and its `storage_options`, checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from shardkit.errors import UsageError
from shardkit.storage.retry import RETRY_OPTIONS, without_retry_options
from shardkit.storage.secrets import without_secrets
from shardkit.storage.server_url import split_server_url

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
    if bucket.startswith("arn:"):
        raise UsageError(
            f"{url} holds an ARN, which is not supported. For an access point, give its alias "
            "as the bucket: s3://NAME-s3alias/PREFIX."
        )
    if bucket.endswith(("--x-s3", "--xa-s3")):
        raise UsageError(
            f"{url} is a directory bucket (S3 Express One Zone), which is not supported. "
            "Use a general purpose bucket."
        )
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
    """A setting that is None comes from the usual AWS variables and files."""

    endpoint_url: str | None = None
    profile: str | None = None
    region: str | None = None
    key: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    anon: bool = False
    verify: bool | str | None = None
    """Whether to check the server's certificate, or the file of authorities to check it with."""
    requester_pays: bool = False
    sse: str | None = None
    sse_kms_key_id: str | None = None
    storage_class: str | None = None

    @property
    def write_parameters(self) -> dict[str, str]:
        """What each request that creates an object must say, in boto3's words."""
        parameters = {
            "ServerSideEncryption": self.sse or (self.sse_kms_key_id and "aws:kms"),
            "SSEKMSKeyId": self.sse_kms_key_id,
            "StorageClass": self.storage_class and self.storage_class.upper(),
        }
        return {name: value for name, value in parameters.items() if value}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        given = without_retry_options(options)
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
        named = {_ALIASES.get(key, key): value for key, value in pairs if value is not None}
        settings = cls(**{key: _typed(key, value) for key, value in named.items()})
        if settings.anon and settings.requester_pays:
            raise UsageError("requester_pays needs credentials to bill, so it cannot go with anon.")
        if settings.sse_kms_key_id and not (settings.sse or "aws:kms").startswith("aws:kms"):
            raise UsageError(f"sse_kms_key_id needs sse=aws:kms, and sse is {settings.sse}.")
        if bool(settings.key) != bool(settings.secret):
            raise UsageError("storage_options has only one of key and secret. Give both.")
        if settings.endpoint_url is not None:
            _check_endpoint(settings.endpoint_url)
        return settings


def _typed(key: str, value: Any) -> Any:
    """The command line reads digits as a number, and `False` as text, which would count as true."""
    if key in ("anon", "requester_pays"):
        if not isinstance(value, int):
            raise UsageError(f"The storage option {key} takes true or false.")
        return bool(value)
    if key == "verify":
        return value
    if isinstance(value, bool | float | list | dict):
        example = ", such as AES256 or aws:kms" if key == "sse" else ""
        raise UsageError(f"The storage option {key} takes text{example}.")
    return str(value)


def _check_endpoint(endpoint: str) -> None:
    parts = split_server_url(endpoint)
    if not parts or parts.scheme not in ("http", "https") or "@" in endpoint:
        raise UsageError(
            f"The endpoint URL is {without_secrets(endpoint)!r}, expected http:// or https://, "
            "a host, and perhaps a port."
        )
