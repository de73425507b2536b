"""Reading and writing files on a disk, a server or in a bucket. Knows nothing of shards."""
