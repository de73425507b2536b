"""Telling a dataset that was replaced under its reader from one that is damaged."""

import shlex
from contextlib import suppress

from shardkit.errors import ShardkitError
from shardkit.format.manifest import ShardEntry
from shardkit.format.publish_state import MAX_STATE_BYTES, STATE_NAME, decode_state
from shardkit.shards.manifest import fetch_manifest
from shardkit.storage.store import Store


def recover_command(url: str, *flags: str) -> str:
    return shlex.join(["shardkit", "recover", url, *flags])


def unfinished_swap(store: Store, prefix: str = "") -> str | None:
    """Return what to tell the user if a swap is recorded, since shards may then be mixed."""
    with suppress(ShardkitError):
        change = decode_state(store.read(prefix + STATE_NAME, MAX_STATE_BYTES)).change
        if change and change.is_swap:
            url = f"{store.url}/{prefix}".removesuffix("/")
            return (
                f"The dataset at {url} is being replaced. Open it again when that is done. If its "
                f"writer has stopped, `{recover_command(url)}` finishes the swap."
            )
    return None


def replacement_of(store: Store, entry: ShardEntry) -> str | None:
    """Return what to tell the user if a shard cannot be read because it is no longer published."""
    # The swap is looked for first, since it ends only after the manifest has changed.
    swap = unfinished_swap(store)
    with suppress(ShardkitError):
        current = fetch_manifest(store)
        if current and current.manifest and entry not in current.manifest.all_shards:
            return f"The dataset at {store.url} was replaced after it was opened. Open it again."
    return swap
