"""Shard addresses for a script that uses WebDataset's own reader."""

import re
import shlex
import sys
from urllib.parse import quote

from shardkit.errors import UsageError
from shardkit.shards.manifest import read_manifest
from shardkit.storage.command_line import as_arguments
from shardkit.storage.opening import StorageOptions, Url, open_store
from shardkit.storage.secrets import is_public, without_secrets

# WebDataset expands braces, drops backslashes and splits at `::`, whatever the shell's quotes say.
_EXPANDED = re.compile(r"[{}\\\x00-\x1f\udc80-\udcff]|::")


def urls(url: Url, *, storage_options: StorageOptions = None) -> list[str]:
    """Return a `pipe:` URL for each shard, for `webdataset.WebDataset`.

    Each runs `shardkit cat`, so the script gets checksums and retries. Equal steps on every rank
    and checkpoints need `shardkit.Stream`.
    """
    store = open_store(url, storage_options)
    options = {key: value for key, value in (storage_options or {}).items() if value is not None}
    private = sorted(key for key, value in options.items() if not is_public(key, value))
    if private or ("://" in str(url) and without_secrets(str(url)) != str(url)):
        what = f"storage_options {private}" if private else "the secret in the URL"
        raise UsageError(
            f"shardkit.urls cannot pass on {what}: its commands show in logs and process lists, "
            "so they carry nothing that could be a secret. Use the store's environment variables "
            "or settings file (AWS_PROFILE, for one), or read with shardkit.Stream."
        )
    flags = as_arguments(options)
    manifest = read_manifest(store)
    revision = "-" + manifest.content_fingerprint()[:16] if manifest.revisions else ""
    return [
        # WebDataset names a cached shard by the end of its URL, so that end names the content.
        f"pipe:{_command([*flags, f'{store.url}/{shard.name}'])} # {shard.footer_checksum}"
        + revision
        for shard in manifest.shards
    ]


def _command(arguments: list[str]) -> str:
    if any(map(_EXPANDED.search, arguments)):
        encoded = (quote(argument, errors="surrogateescape") for argument in arguments)
        arguments = ["--percent-encoded", *encoded]
    return shlex.join([sys.executable, "-m", "shardkit", "cat", *arguments])
