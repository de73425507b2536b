"""One process's connection to S3."""

from functools import cache, partial
from typing import Any

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.loaders import Loader, create_loader

from shardkit.errors import UsageError
from shardkit.storage.s3.expiry import allow_expiry
from shardkit.storage.s3.presigned import PresignedGets
from shardkit.storage.s3.settings import S3Settings
from shardkit.storage.secrets import without_secrets
from shardkit.units import MiB

_CONNECTIONS = 256
_METADATA_TRIES = 3
_CREATING_OPERATIONS = ("PutObject", "CreateMultipartUpload", "CopyObject")


class S3Client:
    """A boto3 client, and a cheaper way to GET through the same connections."""

    def __init__(self, settings: S3Settings, timeout: float) -> None:
        core = botocore.session.get_session()
        core.register_component("data_loader", _shared_loader())
        self._session = boto3.Session(
            aws_access_key_id=settings.key,
            aws_secret_access_key=settings.secret,
            aws_session_token=settings.token,
            region_name=settings.region,
            profile_name=settings.profile,
            botocore_session=core,
        )
        self._anonymous = settings.anon
        try:
            # Many ranks start at once, and botocore takes one failure for "no credentials".
            if core.get_config_variable("metadata_service_num_attempts") == 1:
                core.set_config_variable("metadata_service_num_attempts", _METADATA_TRIES)
            self.api: Any = self._session.client(
                "s3",
                endpoint_url=settings.endpoint_url,
                verify=settings.verify,
                config=_config(settings, timeout),
            )
        except ValueError as error:
            raise UsageError(f"{without_secrets(str(error))}. Check your AWS settings.") from None
        self.api.meta.events.register("before-sign.s3", _ask_first_only_for_large_bodies)
        self.api.meta.events.register("provide-client-params.s3", partial(_add_settings, settings))
        allow_expiry(self.api)
        self.endpoint: str = without_secrets(self.api.meta.endpoint_url)
        self.presigned = PresignedGets(self.api, timeout, settings.requester_pays)

    def credentials(self) -> object:
        """Return a value that changes when the credentials do."""
        found = None if self._anonymous else self._session.get_credentials()
        return found and found.get_frozen_credentials()


def _config(settings: S3Settings, timeout: float) -> Config:
    return Config(
        signature_version=UNSIGNED if settings.anon else "s3v4",
        retries={"total_max_attempts": 1},
        connect_timeout=min(timeout, 10),
        read_timeout=timeout,
        max_pool_connections=_CONNECTIONS,
        tcp_keepalive=True,
        # Otherwise bodies go out as aws-chunked, which some stores refuse or keep as data.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        # The signature covers Content-MD5, so hashing the body once more would add nothing.
        s3={"payload_signing_enabled": False},
    )


@cache
def _shared_loader() -> Loader:
    """Parsing the service's description is most of a client's cost, and a fork can inherit it."""
    return create_loader()


def _add_settings(settings: S3Settings, params: dict[str, Any], model: Any, **_: object) -> None:
    """Put the settings into every request that takes them, whoever makes it."""
    if settings.requester_pays and "RequestPayer" in model.input_shape.members:
        params["RequestPayer"] = "requester"
    if model.name in _CREATING_OPERATIONS:
        for name, value in settings.write_parameters.items():
            params.setdefault(name, value)


def _ask_first_only_for_large_bodies(request: Any, **_: object) -> None:
    """`Expect` saves sending a body that will be refused, and costs a round trip or a second."""
    if "Expect" in request.headers and int(request.headers.get("Content-Length", 0)) < MiB:
        del request.headers["Expect"]
