"""~/.ssh/config and ~/.ssh/known_hosts, with the lines that paramiko cannot read."""

import getpass
import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from shardkit.errors import StorageError

_KEYWORD = re.compile(r"\s*(\w+)[\s=]+(.*)")
_MOST_NESTED_INCLUDES = 16


def configured_arguments(host: str) -> dict[str, Any]:
    """Return the arguments of paramiko's `connect` that the user's config gives for `host`."""
    path = _ssh_folder() / "config"
    try:
        lines = _config_lines(path, host, "Host *", 0) if path.is_file() else []
        found = paramiko.SSHConfig.from_text("\n".join(lines)).lookup(host)
        port = int(found.get("port", 22))
    except (OSError, ValueError, ImportError, paramiko.SSHException) as error:
        raise StorageError(f"{path} cannot be read: {error}.") from None
    return {
        "hostname": found.get("hostname", host),
        "port": port,
        "username": found.get("user") or getpass.getuser(),
        "key_filename": list(filter(os.path.isfile, found.get("identityfile", []))),
    }


def known_hosts(marker: str = "") -> Iterator[HostKeyEntry]:
    """Yield the entries with a marker such as `@revoked`, or with none. As ssh, skip bad lines."""
    with suppress(OSError):
        for line in (_ssh_folder() / "known_hosts").read_text(errors="replace").splitlines():
            words = line.split()
            found = words.pop(0) if line.lstrip().startswith(("@", "#")) else ""
            with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                if found == marker and (entry := HostKeyEntry.from_line(" ".join(words))):
                    yield entry


def _ssh_folder() -> Path:
    return Path(os.path.expanduser("~/.ssh"))


def _config_lines(path: Path, host: str, section: str, depth: int) -> Iterator[str]:
    """Yield a file's lines, with those of each `Include` that applies to `host` in its place."""
    if depth > _MOST_NESTED_INCLUDES:
        raise ValueError(f"{path} includes itself")
    for line in path.read_text(errors="replace").splitlines():
        keyword, value = match.groups() if (match := _KEYWORD.match(line)) else ("", "")
        if keyword.lower() in ("host", "match"):
            section = line
        if keyword.lower() != "include":
            yield line
        elif "applies" in paramiko.SSHConfig.from_text(f"{section}\napplies yes").lookup(host):
            for pattern in map(os.path.expanduser, shlex.split(value, comments=True)):
                for name in sorted(glob.glob(pattern, root_dir=_ssh_folder())):
                    if (included := _ssh_folder() / name).is_file():
                        yield from _config_lines(included, host, section, depth + 1)
                        yield section
