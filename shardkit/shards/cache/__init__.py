"""Blocks and indexes kept on a local disk, for every worker, rank and job of a machine.

    cache_dir/shardkit-cache/ledger             the bytes in use; its byte ranges are the locks
    cache_dir/shardkit-cache/<content>.blocks   what has been read of one shard, uncompressed
    cache_dir/shardkit-cache/<url>.manifest     the manifest that was last seen there

Nothing here is trusted or synced. Every hit is checked against the manifest's chain of checksums,
so a kill, a power cut or a stray write costs a fetch and never a wrong byte.
"""
