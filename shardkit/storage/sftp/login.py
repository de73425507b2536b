"""From an `sftp://` URL and the user's SSH settings to an open session."""

import inspect
import logging
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

import paramiko

from shardkit.errors import StorageError, UsageError, warn
from shardkit.storage.retry import TransientError, without_retry_options
from shardkit.storage.secrets import without_secrets
from shardkit.storage.server_url import split_server_url
from shardkit.storage.sftp.user_files import configured_arguments, known_hosts

_CONNECT_PARAMETERS = set(inspect.signature(paramiko.SSHClient.connect).parameters) - {
    "self",
    "hostname",
    "sock",
}

# Without a handler, paramiko prints a traceback for each broken connection.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@dataclass(frozen=True, slots=True)
class SshLogin:
    host: str
    folder: str
    """Absolute, or relative to the home folder. It is empty or ends in a slash."""
    arguments: Mapping[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, url: str, options: Mapping[str, Any]) -> Self:
        authority, _, path = url.partition("://")[2].partition("/")
        parts = split_server_url(f"//{authority}")
        if not (parts and parts.hostname):
            raise UsageError(
                f"{without_secrets(url)} names no server, expected sftp://[USER@]HOST[:PORT]/PATH."
            )
        arguments = without_retry_options(options)
        if unknown := sorted(set(arguments) - _CONNECT_PARAMETERS):
            raise UsageError(
                f"storage_options has the unknown key {unknown[0]!r}. For sftp:// it takes what "
                "paramiko's SSHClient.connect does, such as key_filename and password."
            )
        for key in ("username", "password", "passphrase"):
            if isinstance(arguments.get(key), int):  # The command line reads digits as a number.
                arguments[key] = str(arguments[key])
        in_url = {"username": parts.username, "password": parts.password}
        arguments |= {key: unquote(value) for key, value in in_url.items() if value}
        arguments |= {"port": parts.port} if parts.port else {}
        folder = f"/{path}".rstrip("/") + "/"
        return cls(parts.hostname, folder.removeprefix("/~/"), arguments)

    def connect(self, timeout: float) -> tuple[paramiko.SSHClient, paramiko.SFTPClient]:
        arguments = {**configured_arguments(self.host), **self.arguments}
        arguments |= dict.fromkeys(("timeout", "banner_timeout", "auth_timeout"), timeout)
        arguments["channel_timeout"] = timeout
        client = paramiko.SSHClient()
        client.set_missing_host_key_policy(_WarnOfUnknownHost())
        for entry in reversed(list(known_hosts())):  # So that a host's first key stands.
            for name in entry.hostnames:
                client.get_host_keys().add(name, entry.key.get_name(), entry.key)
        try:
            client.connect(**arguments)
            sftp = _open_sftp(client, timeout)
        except Exception as error:  # paramiko lets many kinds through, ValueError too.
            failure = _translate_error(error, client, arguments)
            client.close()
            raise failure from None
        channel: Any = sftp.get_channel()
        channel.settimeout(timeout)
        channel.get_transport().sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return client, sftp


def _open_sftp(client: paramiko.SSHClient, timeout: float) -> paramiko.SFTPClient:
    """paramiko would wait for ever for a server that falls silent after the login."""
    watchdog = threading.Timer(timeout, client.close)
    watchdog.daemon = True
    watchdog.start()
    try:
        return client.open_sftp()
    finally:
        watchdog.cancel()


class _WarnOfUnknownHost(paramiko.MissingHostKeyPolicy):
    """A rented machine is always new, so only a key that has changed is refused."""

    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        if any(entry.key == key for entry in known_hosts("@revoked")):
            raise StorageError(f"The host key of {hostname} is revoked in ~/.ssh/known_hosts.")
        warn(
            f"{hostname} is not in ~/.ssh/known_hosts, so its key ({key.fingerprint}) is taken on "
            "trust. Log in once with ssh to record it."
        )


def _translate_error(
    error: Exception, client: paramiko.SSHClient, to: Mapping[str, Any]
) -> Exception:
    server = f"{to['username']}@{to['hostname']}:{to['port']}"
    if isinstance(error, StorageError):
        return error
    if isinstance(error, paramiko.BadHostKeyException):
        return StorageError(
            f"The host key of {server} is not the one in ~/.ssh/known_hosts. If the machine was "
            "replaced, remove the old key with `ssh-keygen -R`."
        )
    transport = client.get_transport()
    if transport is None or not transport.is_active() or "timeout" in str(error).lower():
        return TransientError(f"cannot connect to {server}", unreachable=True)
    if transport.is_authenticated():
        return StorageError(f"{server} lets you log in, and offers no SFTP. Check its sshd_config.")
    return StorageError(
        f"Cannot log in as {server}. Check the user name, and that the key is in your SSH agent, "
        "in ~/.ssh, or named by IdentityFile in ~/.ssh/config. A password goes in the variable "
        "FSSPEC_SFTP_PASSWORD."
    )
